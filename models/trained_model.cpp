#include <trainer/detail/concat.hpp>
#include <trainer/tasks.hpp>

#include "catalogue.hpp"
#include "common/settings.hpp"

namespace trainer {

namespace {

DataOptions for_task(DataOptions options, const std::string& task) {
  if (!options.task.empty() && options.task != task) {
    throw InvalidArgument(detail::concat("the model was trained with --task ", task, ", not ", options.task));
  }
  options.task = task;
  return options;
}

}  // namespace

TrainedModel::TrainedModel(const Context& context, const std::filesystem::path& path) : model_(context) {
  internal::StoredTask stored(path);
  internal::fill_unset(stored.settings, internal::common_defaults());
  task_ = stored.restore(context, stored.settings);
  try {
    model_ = internal::build_model(*task_, context);
  } catch (const InvalidArgument& error) {
    throw DataError(detail::concat(stored.file.string(), " is damaged: ", error.what()));
  }
  load_weights(model_, stored.file);
  info_ = internal::describe_run(stored.name, *task_, model_);
}

detail::Preprocessing detail::preprocessing_of(const TrainedModel& model) {
  return model.task_->preprocessing();
}

void TrainedModel::set_beam(int beam) {
  if (!internal::task_type(info_.task).decodes)
    throw InvalidArgument("--beam is for --task ctc, not " + info_.task);
  internal::check({.beam = beam});
  task_->set_beam(info_.settings.beam = beam);
}

Metrics TrainedModel::evaluate(const std::filesystem::path& file, const DataOptions& options) const {
  const internal::Part part = task_->read(file, for_task(options, info_.task));
  Trainer trainer(model_, task_->loss(), Sgd());
  Metrics metrics = part.score(trainer, nullptr);
  internal::warn_if_beaten(model_.context(), task_->goal(), metrics, "given");
  return metrics;
}

void TrainedModel::predict(const std::filesystem::path& file, const Write& write, const DataOptions& options,
                           PredictionFormat format) const {
  internal::Predictions predictions(write, format == PredictionFormat::json);
  task_->predict(model_, file, for_task(options, info_.task), predictions);
  predictions.finish();
}

void TrainedModel::generate(const GenerateOptions& options, const Write& write) const {
  task_->generate(model_, options, write);
}

}  // namespace trainer
