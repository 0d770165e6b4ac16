#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/detail/json.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/detail/preprocessing.hpp>
#include <trainer/metrics.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/task_options.hpp>
#include <trainer/training.hpp>

#include "common/predictions.hpp"
#include "report/figures.hpp"

namespace trainer::internal {

using detail::Json;

/// What to score or to predict for: a file, or else samples in memory.
struct Source {
  std::string name;
  DataOptions options{};
  std::span<const Sample> samples{};
  /// The files that the model was trained on, if they are known. A forecast may take its history from them.
  std::vector<std::string> training_files{};
};

/// Labelled data: for training, validation or test.
struct Part {
  std::shared_ptr<Dataset> data;  ///< Null if there is no such part.
  /// "loss", the task's own metrics and its baseline's. It is called after each epoch, so keep it quick;
  /// `figures` is null unless the report wants them.
  std::function<Metrics(Trainer& trainer, Figures* figures)> score;
  std::string size{};  ///< For people, as "4 series, 280 rows, 2023-01-02 to 2023-03-12".
};

/// Without `valid`, the last epoch's weights are kept.
struct Parts {
  Part train, valid, test;
  bool picks_epoch = true;  ///< False where `valid` is too small to tell the best epoch.
};

/// The model's answer for an example, or for the chunk of it that starts at step `first`.
struct Output {
  std::size_t example;
  int first;
  int steps;            ///< 1 where the model answers for a whole sequence.
  const Tensor* batch;  ///< [steps, places, width]
  int place;

  std::span<const float> operator[](int step) const {
    const Shape& shape = batch->shape();
    return batch->values().subspan((step * shape[1] + place) * shape[2], shape[2]);
  }
};

/// Thrown by a part's score once Task::cancel is set.
struct Cancelled {};

int likeliest(std::span<const float> scores);
/// Turns scores into probabilities.
void softmax(std::span<float> scores);

/// The metric that stands for a task, and the trivial baseline that it should beat.
struct Goal {
  std::string metric;  ///< As "accuracy".
  bool higher_is_better = true;
  std::string baseline;         ///< The metric that holds the baseline's result, as "naive_accuracy".
  std::string baseline_method;  ///< For people, as "repeating the last value".
  bool by_loss = false;         ///< Picks the best epoch by loss, for when the metric is too coarse.
  /// A second baseline. The model should beat the better of the two.
  std::string other_baseline{}, other_method{};

  void swap_baselines() {
    baseline.swap(other_baseline);
    baseline_method.swap(other_method);
  }
};

/// Whether a stored state is of a task that follows release 0.1.
bool is_of_first_release(const Json& state);

/// One kind of work, from files to predictions. The members are called in these orders:
///
///     train:    prepare, build, initialise, loss, state, calibrate, each part's score
///     --refit:  follow, then as train
///     --from:   restore, then as train (restored() is true: keep the input vocabularies and scalers)
///     eval:     restore, build, loss, read, the part's score
///     predict:  restore, build, predict
///
/// build() may be called again for a second model, on another device.
class Task {
 public:
  Task(Context context, Settings settings) : context_(std::move(context)), settings_(std::move(settings)) {}
  virtual ~Task() = default;

  /// Takes over what a first training of the same type has chosen and learnt from its validation part.
  virtual void follow(const Task& /*first*/) {}
  /// Reads and splits the job's files, learns vocabularies and scalers from the training part alone, and
  /// calls use_defaults().
  virtual Parts prepare(const TrainJob& job) = 0;
  /// All that prediction needs beside settings and weights. No paths or times: equal runs write equal files.
  virtual Json state() const = 0;
  /// The file may be damaged, so check that sizes agree with each other; throw DataError if not.
  virtual void restore(const Json& state) = 0;

  virtual detail::Preprocessing preprocessing() const { return {}; }

  /// Adds the layers. With --from, only the embedding and the heads may change shape.
  virtual void build(Model& model) = 0;
  /// Sets first weights that the layers don't draw, such as pretrained vectors.
  virtual void initialise(const Model& /*model*/) {}
  /// For the model that was built last.
  virtual std::shared_ptr<Loss> loss() = 0;
  virtual Goal goal() const = 0;
  /// Adjusts the trained model to its errors on the validation part. False if there was nothing to do.
  virtual bool calibrate(const Model& /*model*/, const Part& /*valid*/) { return false; }

  /// A whole labelled file.
  virtual Part read(const Source& source) = 0;
  virtual void predict(const Model& model, const Source& source, Predictions& out) = 0;
  /// As in TrainedModel.
  virtual std::vector<InputColumn> inputs() const { return {}; }
  virtual std::vector<std::string> outputs() const { return {}; }
  /// For a stream of text: the ids of its next piece, and what the model's last scores stand for.
  virtual std::vector<std::int32_t> ids_of(std::string_view /*text*/, bool /*at_start*/) const {
    throw InvalidArgument("only a tagger or a language model streams text");
  }
  virtual std::string label_of(std::span<const float> /*scores*/) const { return {}; }
  virtual void generate(const Model& /*model*/, const GenerateOptions& /*options*/,
                        const std::function<void(std::string_view)>& /*write*/) {
    throw InvalidArgument("only a language model can generate text; train one with --task lm");
  }

  const Settings& settings() const { return settings_; }
  /// After prepare(): whether a sequence's first steps go unscored.
  virtual bool warms_up() const { return false; }
  /// After loss(): whether that heeds the settings' class weights.
  bool weighs_classes() const { return weighs_classes_; }
  void set_beam(int beam) { settings_.beam = beam; }
  /// Calls restore() and makes restored() true.
  void load(const Json& state);

  /// Of the model that was built last: the layer that has a row for each word, if any, and those that give
  /// the answer.
  const Layer* embedding = nullptr;
  std::vector<const Layer*> heads;
  /// After prepare(): whether a restored model's heads answer for other labels or targets than the data has.
  bool has_new_targets = false;
  const std::atomic<bool>* cancel = nullptr;
  /// Splits, prepares and trains as release 0.1 did, so that its models and unfinished runs stay as they are.
  bool follows_first_release = false;
  /// Whether release 0.1 would misread the model's state.
  virtual bool needs_second_format() const { return false; }
  /// For the report: what prepare() has settled beside the settings.
  std::vector<std::pair<std::string, std::string>> findings;

 protected:
  const Context& context() const { return context_; }
  bool restored() const { return restored_; }
  /// Logs a reader's warnings.
  void warn(const std::vector<std::string>& warnings) const;
  void warn_if(bool holds, const auto&... parts) const {
    if (holds) context_.log(LogLevel::warning, concat(parts...));
  }
  /// Adds the key that is_of_first_release() looks for, unless the task follows that release.
  Json marked(Json state) const { return follows_first_release ? state : state.set("recipe", 2); }
  /// Fills what the user left unset from `defaults`, and the rest from defaults common to all tasks.
  void use_defaults(const Settings& defaults);

  bool bidirectional() const { return settings_.model.starts_with("bi"); }
  /// The recurrent stack that the settings describe, named "recurrent", with dropout on each layer's output.
  Recurrent& add_recurrent(Sequential& layers, int input, int carried_sequences = 0) const;
  /// The last linear layer, named "head".
  void add_head(Model& model, int input, int output, bool per_step = true);
  /// Dropout of the settings' rate and mask, as after an embedding.
  void add_dropout(Model& model) const;
  /// Cross-entropy with the settings' class weights. `counts` are the training part's, one per label.
  std::shared_ptr<Loss> cross_entropy(const std::vector<std::string>& labels,
                                      const std::vector<double>& counts) const;

  /// The parts, but for those that the job has files for.
  Parts with_files(Parts parts, const TrainJob& job);

  /// Both run over `data` in order and show `look` each output. The first also sums the loss.
  using Look = std::function<void(const Output&)>;
  Totals evaluate(Trainer& trainer, Dataset& data, const Look& look = {}) const;
  void infer(const Model& model, Dataset& data, const Look& look) const;

 private:
  int scoring_batch(const Dataset& data) const;
  void run(Dataset& data, const std::function<Tensor(std::size_t index)>& output_of, const Look& look) const;

  Context context_;
  Settings settings_;
  bool restored_ = false;
  int outputs_per_step_ = 0;
  mutable bool weighs_classes_ = false;
};

/// A task's name, and which options it takes.
struct TaskType {
  std::string_view name;
  std::unique_ptr<Task> (*make)(Context, Settings);
  bool has_built_in_data = false;
  bool always_embeds = false;
  bool tags_words = false;  ///< It takes --crf and --spelling.
  bool decodes = false;     ///< It takes --beam.
  bool classifies = false;
  bool regresses = false;
  bool forecasts = false;
};

/// Throws InvalidArgument for an option that is given and that the task doesn't take.
void refuse_idle_options(const TaskType& type, const Settings& settings, const DataOptions& reading);

template <class T>
std::unique_ptr<Task> make_task(Context context, Settings settings) {
  return std::make_unique<T>(std::move(context), std::move(settings));
}

/// Each task's file defines one of these, and catalogue.cpp lists them.
extern const TaskType tag_task, lm_task, classify_task, forecast_task, regress_task, ctc_task;

}  // namespace trainer::internal
