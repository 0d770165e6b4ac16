#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/detail/json.hpp>
#include <trainer/metrics.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/task_options.hpp>
#include <trainer/training.hpp>

#include "common/predictions.hpp"
#include "report/figures.hpp"

namespace trainer::internal {

using detail::Json;

/// `valid` and `test` may be null. Without `valid`, the last epoch's weights are kept.
struct Parts {
  std::shared_ptr<Dataset> train;
  std::shared_ptr<Dataset> valid;
  std::shared_ptr<Dataset> test;
};

/// The metric that stands for a task, and the trivial baseline that it should beat.
struct Goal {
  std::string metric;  ///< As "accuracy".
  bool higher_is_better = true;
  std::string baseline;         ///< The metric that holds the baseline's result, as "naive_accuracy".
  std::string baseline_method;  ///< For people, as "repeating the last value".
  bool by_loss = false;         ///< Picks the best epoch by loss, for when the metric is too coarse.
};

/// One kind of work, from files to predictions. The members are called in these orders:
///
///     train:    prepare, build, initialise, loss, score..., state
///     --from:   restore, then as train (restored() is true: keep the input vocabularies and scalers)
///     eval:     restore, build, loss, read, score
///     predict:  restore, build, predict
///
/// build() may be called again for a second model, on another device.
class Task {
 public:
  Task(Context context, Settings settings) : context_(std::move(context)), settings_(std::move(settings)) {}
  virtual ~Task() = default;

  /// Reads and splits the job's files, learns vocabularies and scalers from the training part alone, and
  /// calls use_defaults().
  virtual Parts prepare(const TrainJob& job) = 0;
  /// All that prediction needs beside settings and weights. No paths or times: equal runs write equal files.
  virtual Json state() const = 0;
  /// The file may be damaged, so check that sizes agree with each other; throw DataError if not.
  virtual void restore(const Json& state) = 0;

  /// Adds the layers. With --from, only those whose name starts with "head" may change shape.
  virtual void build(Model& model) = 0;
  /// Sets first weights that the layers don't draw, such as pretrained vectors.
  virtual void initialise(const Model& /*model*/) {}
  /// For the model that was built last.
  virtual std::shared_ptr<Loss> loss() = 0;
  virtual Goal goal() const = 0;

  /// A whole labelled file, for score().
  virtual std::shared_ptr<Dataset> read(const std::string& file, const DataOptions& options) = 0;
  /// "loss", the task's own metrics and its baseline's, on a data set that this task made. It is called
  /// after each epoch, so keep it quick; `figures` is null unless the report wants them.
  virtual Metrics score(Trainer& trainer, Dataset& data, Figures* figures) = 0;
  virtual void predict(const Model& model, const std::string& file, const DataOptions& options,
                       Predictions& out) = 0;
  virtual void generate(const Model& /*model*/, const GenerateOptions& /*options*/,
                        const std::function<void(std::string_view)>& /*write*/) {
    throw InvalidArgument("only a language model can generate text; train one with --task lm");
  }

  const Settings& settings() const { return settings_; }
  /// After loss(): whether that heeds the settings' class weights.
  bool weighs_classes() const { return weighs_classes_; }
  void set_beam(int beam) { settings_.beam = beam; }
  /// Calls restore() and makes restored() true.
  void load(const Json& state);

 protected:
  const Context& context() const { return context_; }
  bool restored() const { return restored_; }
  /// Logs a reader's warnings.
  void warn(const std::vector<std::string>& warnings) const;
  /// Fills what the user left unset from `defaults`, and the rest from defaults common to all tasks.
  void use_defaults(const Settings& defaults);

  bool bidirectional() const { return settings_.model.starts_with("bi"); }
  /// The recurrent stack that the settings describe, named "recurrent", with dropout on each layer's output.
  Recurrent& add_recurrent(Model& model, int input, int carried_sequences = 0) const;
  /// Dropout of the settings' rate and mask, as after an embedding.
  void add_dropout(Model& model) const;
  /// Cross-entropy with the settings' class weights. `counts` are the training part's, one per label.
  std::shared_ptr<Loss> cross_entropy(const std::vector<std::string>& labels,
                                      const std::vector<double>& counts) const;

  /// Runs over `data` in order, shows `look` each batch's index and results, and returns the sums.
  using Look = std::function<void(std::size_t index, const Batch& batch, const Evaluation& result)>;
  Totals evaluate(Trainer& trainer, Dataset& data, const Look& look = {}) const;

 private:
  Context context_;
  Settings settings_;
  bool restored_ = false;
  mutable bool weighs_classes_ = false;
};

/// Each task's file defines one of these, and catalogue.cpp lists them by name.
std::unique_ptr<Task> make_tag_task(Context context, Settings settings);
std::unique_ptr<Task> make_ctc_task(Context context, Settings settings);
std::unique_ptr<Task> make_lm_task(Context context, Settings settings);
std::unique_ptr<Task> make_classify_task(Context context, Settings settings);
std::unique_ptr<Task> make_forecast_task(Context context, Settings settings);
std::unique_ptr<Task> make_regress_task(Context context, Settings settings);

}  // namespace trainer::internal
