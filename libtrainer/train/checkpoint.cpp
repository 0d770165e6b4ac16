#include <system_error>

#include <trainer/detail/concat.hpp>

#include "internal/checkpoint.hpp"
#include "internal/layer_description.hpp"
#include "internal/safetensors.hpp"
#include "internal/trainer_state.hpp"

namespace trainer::internal {

namespace fs = std::filesystem;
using detail::concat;
using detail::Json;

namespace {

constexpr const char* model_name = "model.safetensors";
constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* history_name = "metrics.jsonl";

/// Every number that a checkpoint holds, under its name there.
void numbers(FitState& fit, TrainerState& trainer, TrainingState& running, const auto& field) {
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
  field("steps", trainer.steps);
  field("rate", trainer.rate);
  field("largest_part", trainer.largest_part);
  field("epoch_loss", running.totals.loss);
  field("epoch_count", running.totals.count);
  field("epoch_correct", running.totals.correct);
  field("updates", running.updates);
  field("skipped", running.skipped);
  field("skipped_in_a_row", running.skipped_in_a_row);
  field("updates_at_this_scale", running.updates_at_this_scale);
  field("loss_scale", running.loss_scale);
}

Metrics metrics_from(const Json& json) {
  Metrics metrics;
  for (const std::string& name : json.keys()) metrics.set(name, json[name].as<double>());
  return metrics;
}

std::string digest(std::string_view text) {
  std::uint64_t hash = 0;
  for (const char byte : text) hash = mix(hash, static_cast<unsigned char>(byte));
  return concat(hash);
}

bool holds_something(const fs::path& path) {
  std::error_code absent;
  return fs::file_size(path, absent) > 0 && !absent;
}

}  // namespace

void share_progress(TrainerState& trainer, FitState& state) {
  DataParallel& parallel = *trainer.parallel;
  parallel.align();
  TrainingState aligned_already;
  numbers(state, trainer, aligned_already, [&](const char* /*name*/, auto& value) { parallel.share(value); });
  parallel.share(state.best_metrics);
  parallel.share(state.train_metrics);
  parallel.share_elements(state.best_weights);
}

RunFolder::RunFolder(TrainerState& trainer, Dataset& data, const FitOptions& options, FitState& state)
    : trainer_(trainer),
      options_(options),
      state_(state),
      folder_(options.folder),
      first_rate_(trainer.rate),
      model_metadata_(model_metadata(trainer.model, options.metadata)) {
  std::error_code failure;
  fs::create_directories(folder_, failure);
  if (failure) throw IoError(concat("can't make the folder ", options.folder, ": ", failure.message()));
  const bool resumes = options.resume && fs::exists(folder_ / checkpoint_name, failure);
  if (!options.resume &&
      (holds_something(folder_ / checkpoint_name) || holds_something(folder_ / history_name))) {
    throw InvalidArgument(
        concat(options.folder, " holds an earlier run; resume it, or choose another folder"));
  }
  if (!resumes && holds_something(folder_ / model_name)) {
    throw InvalidArgument(concat(options.folder, " holds a model but no checkpoint; choose another folder"));
  }

  const Context& context = trainer.model.context();
  const auto hash = [&](Dataset* set) {
    return set != nullptr ? concat(fingerprint(*set, options.batch_size, context)) : "";
  };
  identity_.set("batch size", options.batch_size)
      .set("seed", model_metadata_["trainer.seed"])
      .set("training data", hash(&data))
      .set("validation data", hash(options.validation))
      .set("layers", digest(model_metadata_["trainer.layers"]))
      .set("optimizer", static_cast<int>(trainer.optimizer.kind()))
      .set("monitored metric", options.monitor)
      .set("settings", digest(Json::object(options.metadata).dump()));

  if (resumes) load_checkpoint(folder_ / checkpoint_name);
  if (options.resume) {
    context.log(
        LogLevel::info,
        resumes ? concat("resuming after ", state.epochs_done, " epochs and ", state.batches_done, " batches")
                : "there is no checkpoint yet, so training starts from the beginning");
  }
  history_ = std::make_unique<detail::OutputFile>(folder_ / history_name, state.history_bytes);
}

Json RunFolder::circumstances() const {
  const Model& model = trainer_.model;
  const Adam& optimizer = trainer_.optimizer.settings();
  const Schedule& schedule = options_.schedule;
  Json json;
  json.set("device", model.context().description())
      .set("engine", model.engine())
      .set("precision", to_string(model.precision()))
      .set("split of the batch", trainer_.largest_part)
      .set("number of ranks", trainer_.parallel ? trainer_.parallel->group().size() : 1)
      .set("release", version())
      .set("learning rate", first_rate_)
      .set("clip", trainer_.options.clip)
      .set("optimizer's settings",
           std::vector{optimizer.beta1, optimizer.beta2, optimizer.epsilon, optimizer.weight_decay})
      .set("schedule", Json()
                           .push(static_cast<int>(schedule.kind))
                           .push(schedule.warmup)
                           .push(schedule.plateau_epochs)
                           .push(schedule.plateau_factor))
      .set("length of the cosine schedule", schedule.kind == Schedule::Kind::cosine ? options_.epochs : 0);
  return json;
}

void RunFolder::add_parameters(std::vector<NamedTensor>& tensors, const std::string& prefix,
                               const Tensor& flat) const {
  for (const auto& entry : trainer_.model.state().entries) {
    const Shape& shape = entry.parameter->shape;
    tensors.push_back({prefix + entry.name, flat.slice(entry.range.first, shape.elements()).reshaped(shape)});
  }
}

std::vector<NamedTensor> RunFolder::tensors() const {
  std::vector<NamedTensor> tensors;
  add_parameters(tensors, "weights.", trainer_.model.state().values);
  add_parameters(tensors, "best.", state_.best_weights);
  add_parameters(tensors, "first_moment.", trainer_.first_moments);
  if (trainer_.second_moments) add_parameters(tensors, "second_moment.", trainer_.second_moments);
  for (const auto& [name, tensor] : trainer_.model.carried_states())
    tensors.push_back({"carried." + name, tensor});
  return tensors;
}

void RunFolder::record(const FitStatus& status) {
  Json line;
  line.set("epoch", status.epoch).set("train", Json::object(status.train.entries()));
  if (!status.valid.empty()) line.set("valid", Json::object(status.valid.entries()));
  line.set("rate", status.rate)
      .set("skipped_steps", status.skipped)
      .set("seconds", status.seconds)
      .set("sequences_per_second", status.sequences_per_second);
  auto memory = memory_figures(status.memory, status.memory);
  std::erase_if(memory, [](const auto& figure) {
    return figure.first.find("growth") != std::string::npos || !figure.first.ends_with("_mib");
  });
  line.set("memory", Json::object(memory));
  history_->append(line.dump() + '\n');
}

void RunFolder::save_checkpoint() {
  history_->sync();
  state_.history_bytes = history_->size();
  TrainingState running = trainer_.read_running();
  Json position;
  numbers(state_, trainer_, running, [&](const char* name, auto value) { position.set(name, value); });
  position.set("best_metrics", Json::object(state_.best_metrics.entries()))
      .set("train_metrics", Json::object(state_.train_metrics.entries()));
  write_tensors(folder_ / checkpoint_name, "checkpoint", trainer_.model.context(), tensors(),
                {{"trainer.position", position.dump()},
                 {"trainer.identity", identity_.dump()},
                 {"trainer.circumstances", circumstances().dump()}});
}

void RunFolder::save_model() {
  if (saved_epoch_ == state_.best_epoch && saved_epoch_ > 0) return;
  std::vector<NamedTensor> best;
  add_parameters(best, "", state_.best_epoch > 0 ? state_.best_weights : trainer_.model.state().values);
  write_tensors(folder_ / model_name, "model", trainer_.model.context(), best, model_metadata_);
  saved_epoch_ = state_.best_epoch;
}

void RunFolder::load_checkpoint(const fs::path& path) {
  TensorFile file(path);
  if (file.kind() != "checkpoint") file.refuse("is not a checkpoint; choose another folder");
  const Context& context = trainer_.model.context();
  const auto differences = [&](const char* key, const Json& now) {
    const Json before = Json::parse(file.text(key));
    std::string names;
    for (const std::string& name : now.keys()) {
      const Json* earlier = before.find(name);  // an older release's file may lack it
      if (earlier == nullptr || earlier->dump() == now[name].dump()) continue;
      names += concat(names.empty() ? "" : ", ", name);
    }
    return names;
  };

  const std::vector<NamedTensor> wanted = tensors();
  TrainingState running;
  Json position;
  try {
    if (const std::string names = differences("trainer.identity", identity_); !names.empty()) {
      throw InvalidArgument(concat("can't resume ", folder_.string(),
                                   ", because this differs from that run's: ", names,
                                   ". Repeat its data and settings, or choose another folder"));
    }
    position = Json::parse(file.text("trainer.position"));
    numbers(state_, trainer_, running, [&]<class T>(const char* name, T& /*value*/) {
      const bool counter = std::integral<T> && !std::same_as<T, std::size_t>;
      if (counter && position[name].as<double>() < 0) throw DataError(concat(name, " is negative"));
      position[name].as<T>();
    });
    state_.best_metrics = metrics_from(position["best_metrics"]);
    state_.train_metrics = metrics_from(position["train_metrics"]);
    differences("trainer.circumstances", circumstances());
  } catch (const DataError& error) {
    file.refuse_damaged(error.what());
  }
  for (const auto& [name, tensor] : wanted) file.require(name, tensor.shape());

  // All is checked, so the trainer changes as a whole.
  const int part_that_fits = trainer_.largest_part;
  numbers(state_, trainer_, running,
          [&]<class T>(const char* name, T& value) { value = position[name].as<T>(); });
  if (part_that_fits > 0 && (trainer_.largest_part == 0 || part_that_fits < trainer_.largest_part)) {
    trainer_.largest_part = part_that_fits;
  }
  for (const auto& [name, tensor] : wanted) file.read(name, tensor, &context);
  trainer_.write_running(running);

  const std::string changed = differences("trainer.circumstances", circumstances());
  if (changed.find("learning rate") != std::string::npos) trainer_.rate = first_rate_;
  if (!changed.empty()) {
    context.log(LogLevel::warning,
                "the resume is inexact, because this differs from the earlier run's: " + changed);
  }
}

}  // namespace trainer::internal
