#include "internal/run_folder.hpp"

#include <algorithm>
#include <fstream>
#include <system_error>

#include <trainer/detail/messages.hpp>

#include "internal/layer_description.hpp"
#include "internal/safetensors.hpp"
#include "internal/trainer_state.hpp"

namespace trainer::internal {

namespace fs = std::filesystem;
using detail::Json;

namespace {

constexpr const char* model_name = "model.safetensors";
constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* history_name = "metrics.jsonl";
constexpr const char* first_rate_key = "learning rate";

/// Each number that fit adds to a checkpoint, under its name there.
void numbers(FitState& fit, const auto& field) {
  field("epochs_done", fit.epochs_done);
  field("batches_done", fit.batches_done);
  field("first_step", fit.first_step);
  field("skipped_before_epoch", fit.skipped_before_epoch);
  field("first_loss", fit.first_loss);
  field("wild_epochs", fit.wild_epochs);
  field("best_epoch", fit.best_epoch);
  field("improved_epoch", fit.improved_epoch);
  field("plateaus", fit.plateaus);
  field("seconds", fit.seconds);
  field("history_bytes", fit.history_bytes);
}

Metrics metrics_from(const Json& json) {
  Metrics metrics;
  for (const std::string& name : json.keys()) metrics.set(name, json[name].as<double>());
  return metrics;
}

bool holds_something(const fs::path& path) {
  std::error_code absent;
  return fs::file_size(path, absent) > 0 && !absent;
}

detail::Folder make_folder(const fs::path& path) {
  std::error_code failure;
  fs::create_directories(path, failure);
  if (failure) throw IoError(concat("can't make the folder ", path, ": ", failure.message()));
  return detail::Folder(path);
}

}  // namespace

void share_progress(TrainerState& trainer, FitState& state) {
  DataParallel& parallel = *trainer.parallel;
  parallel.align();
  parallel.share(trainer.largest_part);
  numbers(state, [&](const char* /*name*/, auto& value) { parallel.share(value); });
  parallel.share(state.best_metrics);
  parallel.share(state.train_metrics);
  parallel.share(state.valid_metrics);
  parallel.share_elements(state.best_weights);
}

RunFolder::RunFolder(TrainerState& trainer, Dataset& data, const FitOptions& options, FitState& state)
    : trainer_(trainer),
      options_(options),
      state_(state),
      folder_(make_folder(options.folder)),
      first_rate_(trainer.rate),
      model_metadata_(model_metadata(trainer.model, options.metadata)) {
  std::error_code failure;
  const bool resumes = options.resume && fs::exists(folder_.path() / checkpoint_name, failure);
  require(options.resume || (!holds_something(folder_.path() / checkpoint_name) &&
                             !holds_something(folder_.path() / history_name)),
          options.folder, " holds an earlier run; resume it, or choose another folder");
  require(resumes || !holds_something(folder_.path() / model_name), options.folder,
          " holds a model but no checkpoint; choose another folder");

  const Context& context = trainer.model.context();
  const auto hash = [&](Dataset* set) {
    return set != nullptr ? concat(fingerprint(*set, options.batch_size, context)) : "";
  };
  training_hash_ = hash(&data);
  validation_hash_ = hash(options.validation);

  if (resumes) load_checkpoint();
  if (options.resume) {
    context.log(
        LogLevel::info,
        resumes ? concat("resuming after ", state.epochs_done, " epochs and ", state.batches_done, " batches")
                : "there is no checkpoint yet, so training starts from the beginning");
  }
  history_ = std::make_unique<detail::OutputFile>(folder_, history_name, resumes ? history_to_keep() : 0);
}

// The lines of the epochs that the checkpoint has behind it. An edit may have changed their lengths.
std::uint64_t RunFolder::history_to_keep() const {
  const fs::path path = folder_.path() / history_name;
  if (!holds_something(path)) return 0;
  std::ifstream file(path, std::ios::binary);
  require<IoError>(file, "can't read ", path);
  std::uint64_t kept = 0;
  std::string line;
  for (int number = 1, epoch = 0; epoch < state_.epochs_done && std::getline(file, line) && !file.eof();
       ++number) {
    try {
      if (line.find_first_not_of(" \t\r") != std::string::npos) epoch = Json::parse(line)["epoch"].as<int>();
    } catch (const DataError& error) {
      throw DataError(concat("line ", number, " of ", path, " is not an epoch's metrics (", error.what(),
                             "); mend or delete that line, or the file"));
    }
    if (epoch <= state_.epochs_done) kept += line.size() + 1;
  }
  return kept;
}

Checkpoint RunFolder::checkpoint() const {
  Checkpoint checkpoint(trainer_);
  std::ranges::move(as_parameters(trainer_.model, "best.", state_.best_weights),
                    std::back_inserter(checkpoint.tensors));
  numbers(state_, [&](const char* name, auto value) { checkpoint.position.set(name, value); });
  checkpoint.position.set("best_metrics", Json::object(state_.best_metrics.entries()))
      .set("train_metrics", Json::object(state_.train_metrics.entries()))
      .set("valid_metrics", Json::object(state_.valid_metrics.entries()));
  checkpoint.identity.set("batch size", options_.batch_size)
      .set("training data", training_hash_)
      .set("validation data", validation_hash_)
      .set("monitored metric", options_.monitor)
      .set("direction of the monitored metric", prefers_higher(options_))
      .set("settings", digest(Json::object(options_.metadata).dump()));
  const Schedule& schedule = options_.schedule;
  checkpoint.circumstances.set(first_rate_key, first_rate_)
      .set("schedule", Json()
                           .push(static_cast<int>(schedule.kind))
                           .push(schedule.warmup)
                           .push(schedule.plateau_epochs)
                           .push(schedule.plateau_factor))
      .set("length of the cosine schedule", schedule.kind == Schedule::Kind::cosine ? options_.epochs : 0);
  return checkpoint;
}

void RunFolder::record(const FitStatus& status) {
  Json line;
  line.set("epoch", status.epoch).set("train", Json::object(status.train.entries()));
  if (!status.valid.empty()) line.set("valid", Json::object(status.valid.entries()));
  line.set("rate", status.rate)
      .set("skipped_steps", status.skipped)
      .set("seconds", status.seconds)
      .set("sequences_per_second", status.sequences_per_second)
      .set("data_wait", status.data_wait);
  line.set("memory", Json::object(memory_figures(status.memory, nullptr)));
  history_->append(line.dump() + '\n');
}

void RunFolder::save_checkpoint() {
  history_->sync();
  state_.history_bytes = history_->size();
  detail::AtomicFile file(folder_, checkpoint_name);
  checkpoint().save(file, {});
}

void RunFolder::save_model() {
  if (saved_epoch_ == state_.best_epoch && saved_epoch_ > 0) return;
  const Tensor& weights = state_.best_epoch > 0 ? state_.best_weights : trainer_.model.state().values;
  detail::AtomicFile file(folder_, model_name);
  write_tensors(file, "model", trainer_.model.context(), as_parameters(trainer_.model, "", weights),
                model_metadata_);
  saved_epoch_ = state_.best_epoch;
}

void RunFolder::load_checkpoint() {
  const auto changed = checkpoint().load(folder_.path() / checkpoint_name, [&](const Json& position) {
    require(position.find("epochs_done"), folder_.path(),
            " holds a checkpoint that fit didn't write; use Trainer::load_checkpoint");
    numbers(state_, [&](const char* name, auto& value) { read_number(position, name, value); });
    state_.best_metrics = metrics_from(position["best_metrics"]);
    state_.train_metrics = metrics_from(position["train_metrics"]);
    if (const auto valid = position.find("valid_metrics")) state_.valid_metrics = metrics_from(*valid);
  });
  if (std::ranges::count(changed, first_rate_key) > 0) trainer_.rate = first_rate_;
}

}  // namespace trainer::internal
