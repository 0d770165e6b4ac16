#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <trainer/detail/preprocessing.hpp>
#include <trainer/fit.hpp>
#include <trainer/task_options.hpp>

namespace trainer {

namespace internal {
class Task;
}
class TrainedModel;
namespace detail {
TRAINER_API Preprocessing preprocessing_of(const TrainedModel& model);
}

/// What is run, and where.
struct RunInfo {
  std::string task;
  Settings settings;  ///< With the task's defaults filled in.
  std::int64_t parameters = 0;
  std::string device;
  std::string device_description;
  std::string engine;
  std::string precision;
  std::string metric;            ///< The name of the metric that stands for the task.
  std::string baseline;          ///< The name of the metric that holds a trivial method's result.
  std::string baseline_method;   ///< That method, in words.
  std::filesystem::path folder;  ///< The run folder, in training.
};

struct TrainHooks {
  /// When the data is read and the device is settled.
  std::function<void(const RunInfo&)> on_start{};
  std::function<void(const FitStatus&)> on_progress{};
  std::function<void(const FitStatus&)> on_epoch{};
  std::function<void(const Context&)> on_end{};  ///< While training's memory is still held.
  const std::atomic<bool>* cancel = nullptr;     ///< As in FitOptions.
};

struct TrainResult {
  RunInfo run;
  FitResult fit;
  double seconds = 0;  ///< From the data being read until the model is saved and scored.
  /// Of the saved model. Empty for a part that there is none of, and after a cancel.
  Metrics train;
  Metrics valid;
  Metrics test;
};

/// Trains a ready task on files and fills a run folder. If not one sequence fits the GPU and the device is
/// "auto", it trains on the CPU. Warnings about the data and the result go to the options' log.
/// In a group, rank 0 alone writes files, and the others' results have no folder and no final scores.
TRAINER_API TrainResult train(const ContextOptions& machine, const TrainJob& job,
                              const TrainHooks& hooks = {});

enum class PredictionFormat {
  text,  ///< CSV, or two columns for tags.
  json,  ///< One object.
};

/// A model that train() saved, with its vocabularies and scalers.
class TRAINER_API TrainedModel {
 public:
  using Write = std::function<void(std::string_view)>;

  /// `path` is a run folder or a model file.
  TrainedModel(const Context& context, const std::filesystem::path& path);

  const RunInfo& info() const { return info_; }
  const Model& model() const { return model_; }
  /// For CTC: decodes with this beam in place of the one that training stored.
  void set_beam(int beam);

  /// The loss, the task's metrics and its baseline's on a labelled file.
  Metrics evaluate(const std::filesystem::path& file, const DataOptions& options = {}) const;
  /// Writes predictions in the input's order.
  void predict(const std::filesystem::path& file, const Write& write, const DataOptions& options = {},
               PredictionFormat format = PredictionFormat::text) const;
  /// For a language model: writes what follows the prompt, a character at a time.
  void generate(const GenerateOptions& options, const Write& write) const;

 private:
  friend detail::Preprocessing detail::preprocessing_of(const TrainedModel& model);

  std::shared_ptr<internal::Task> task_;
  Model model_;
  RunInfo info_;
};

}  // namespace trainer
