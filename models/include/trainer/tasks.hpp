#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/breakdown.hpp>
#include <trainer/detail/preprocessing.hpp>
#include <trainer/fit.hpp>
#include <trainer/prediction.hpp>
#include <trainer/task_options.hpp>

namespace trainer {

namespace internal {
class Task;
struct StoredTask;
}  // namespace internal
class TrainedModel;
namespace detail {
TRAINER_API Preprocessing preprocessing_of(const TrainedModel& model);
/// The files that a forecast in this run folder takes its history from.
TRAINER_API std::vector<std::string> training_files(const std::filesystem::path& run);
}  // namespace detail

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
  /// Of the saved model, but after a refit, of the first model for the parts that only it hasn't seen. Empty
  /// for a part that there is none of, and after a cancel.
  Metrics train;
  Metrics valid;
  Metrics test;
  /// Of the test part, or without one the validation part, or else the training part.
  std::vector<Breakdown> breakdowns{};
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

/// A model that train() saved, with its vocabularies and scalers. It takes and gives the units of the
/// training file, and no call depends on an earlier one. As its context, it serves one thread at a time.
class TRAINER_API TrainedModel {
 public:
  using Write = std::function<void(std::string_view)>;

  /// `path` is a run folder or a model file.
  TrainedModel(const Context& context, const std::filesystem::path& path);
  /// From the contents of a model file, which are not kept.
  static TrainedModel from_bytes(const Context& context, std::span<const std::byte> file);

  const RunInfo& info() const { return info_; }
  const Model& model() const { return model_; }
  /// The columns of Sample::values. A forecast's start with its targets.
  const std::vector<InputColumn>& inputs() const { return inputs_; }
  /// The columns of Prediction::values: targets, each followed by its quantiles if it has any, or classes.
  const std::vector<std::string>& outputs() const { return outputs_; }
  /// For CTC: decodes with this beam in place of the one that training stored.
  void set_beam(int beam);
  /// For a classifier: predictions for a file show the probability of each class.
  void set_all_probabilities(bool all);

  /// The loss, the task's metrics and its baseline's on a labelled file.
  Metrics evaluate(const std::filesystem::path& file, const DataOptions& options = {}) const;
  Metrics evaluate(const std::filesystem::path& file, const DataOptions& options,
                   std::vector<Breakdown>& breakdowns) const;
  /// Writes predictions in the input's order.
  void predict(const std::filesystem::path& file, const Write& write, const DataOptions& options = {},
               PredictionFormat format = PredictionFormat::text) const;
  /// The same from memory, for one sample or for many in batches.
  Prediction predict(const Sample& sample) const;
  std::vector<Prediction> predict_many(std::span<const Sample> samples) const;
  /// For a language model: writes what follows the prompt, a character at a time.
  void generate(const GenerateOptions& options, const Write& write) const;

 private:
  friend detail::Preprocessing detail::preprocessing_of(const TrainedModel& model);
  friend class TrainedStream;

  explicit TrainedModel(Model model) : model_(std::move(model)) {}
  void restore(const internal::StoredTask& stored);

  std::shared_ptr<internal::Task> task_;
  Model model_;
  RunInfo info_;
  std::vector<InputColumn> inputs_;
  std::vector<std::string> outputs_;
  std::filesystem::path folder_;
  bool all_probabilities_ = false;
};

/// Runs a TrainedModel a step at a time on the CPU, with a state of its own. It serves one thread at a time,
/// which needn't be the context's.
class TRAINER_API TrainedStream {
 public:
  /// Throws InvalidArgument, with the reason, unless the model reads one way and can answer at each step.
  explicit TrainedStream(const TrainedModel& model);
  TrainedStream(TrainedStream&&) noexcept;
  TrainedStream& operator=(TrainedStream&&) noexcept;
  ~TrainedStream();

  /// Any number of steps: [steps, inputs()] to [steps, outputs()]. It neither allocates nor locks, except to
  /// throw, which leaves the state as it was.
  void run(std::span<const double> rows, std::span<double> outputs);
  /// A tagger takes a word and gives its tag. A language model takes text and gives the likeliest next
  /// character.
  std::string run(std::string_view text);
  /// Back to the start of a sequence.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace trainer
