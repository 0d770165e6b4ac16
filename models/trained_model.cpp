#include <trainer/detail/messages.hpp>
#include <trainer/tasks.hpp>

#include "catalogue.hpp"
#include "common/settings.hpp"

namespace trainer {

namespace {

internal::Source source_of(const std::filesystem::path& file, DataOptions options, const std::string& task,
                           const std::filesystem::path& folder) {
  require(options.task.empty() || options.task == task, "the model was trained with --task ", task, ", not ",
          options.task);
  internal::refuse_idle_options(internal::task_type(task), {}, options);
  options.task = task;
  return {.name = file, .options = std::move(options), .training_files = detail::training_files(folder)};
}

/// Resets the state before the work, since the last call may have thrown halfway, and after it, for callers
/// who run the raw model.
void run_afresh(const Model& model, const auto& work) {
  model.reset_carried_states();
  work();
  model.reset_carried_states();
}

}  // namespace

TrainedModel::TrainedModel(const Context& context, const std::filesystem::path& path) : model_(context) {
  const internal::StoredTask stored(path);
  folder_ = std::filesystem::absolute(stored.file).parent_path();
  restore(stored);
  load_weights(model_, stored.file);
  info_ = internal::describe_run(stored.name, *task_, model_);
}

TrainedModel TrainedModel::from_bytes(const Context& context, std::span<const std::byte> file) {
  const internal::StoredTask stored(load_metadata(file), "the model in memory");
  TrainedModel trained{Model(context)};
  trained.restore(stored);
  load_weights(trained.model_, file);
  trained.info_ = internal::describe_run(stored.name, *trained.task_, trained.model_);
  return trained;
}

void TrainedModel::restore(const internal::StoredTask& stored) {
  Settings settings = stored.settings;
  internal::fill_unset(settings, internal::common_defaults());
  const Context context = model_.context();
  task_ = stored.restore(context, settings);
  try {
    model_ = internal::build_model(*task_, context);
  } catch (const InvalidArgument& error) {
    throw DataError(concat(stored.file.string(), " is damaged: ", error.what()));
  }
  inputs_ = task_->inputs();
  outputs_ = task_->outputs();
}

detail::Preprocessing detail::preprocessing_of(const TrainedModel& model) {
  return model.task_->preprocessing();
}

void TrainedModel::set_beam(int beam) {
  internal::refuse_idle_options(internal::task_type(info_.task), {.beam = beam}, {});
  internal::check({.beam = beam});
  task_->set_beam(info_.settings.beam = beam);
}

void TrainedModel::set_all_probabilities(bool all) {
  require(internal::task_type(info_.task).classifies, "--probabilities is for --task classify, not ",
          info_.task);
  all_probabilities_ = all;
}

Metrics TrainedModel::evaluate(const std::filesystem::path& file, const DataOptions& options) const {
  std::vector<Breakdown> breakdowns;
  return evaluate(file, options, breakdowns);
}

Metrics TrainedModel::evaluate(const std::filesystem::path& file, const DataOptions& options,
                               std::vector<Breakdown>& breakdowns) const {
  const internal::Part part = task_->read(source_of(file, options, info_.task, folder_));
  Trainer trainer(model_, task_->loss(), Sgd());
  internal::Figures figures;
  Metrics metrics;
  run_afresh(model_, [&] { metrics = part.score(trainer, &figures); });
  internal::warn_if_beaten(model_.context(), task_->goal(), metrics, "given");
  breakdowns = std::move(figures.breakdowns);
  return metrics;
}

void TrainedModel::predict(const std::filesystem::path& file, const Write& write, const DataOptions& options,
                           PredictionFormat format) const {
  internal::PredictionWriter writer(write, format == PredictionFormat::json, all_probabilities_);
  run_afresh(model_, [&] { task_->predict(model_, source_of(file, options, info_.task, folder_), writer); });
  writer.finish();
}

Prediction TrainedModel::predict(const Sample& sample) const {
  return std::move(predict_many({&sample, 1})[0]);
}

std::vector<Prediction> TrainedModel::predict_many(std::span<const Sample> samples) const {
  internal::PredictionList list(samples.size());
  run_afresh(model_, [&] {
    if (!samples.empty()) task_->predict(model_, {.name = "the input", .samples = samples}, list);
  });
  return std::move(list.all);
}

void TrainedModel::generate(const GenerateOptions& options, const Write& write) const {
  run_afresh(model_, [&] { task_->generate(model_, options, write); });
}

}  // namespace trainer
