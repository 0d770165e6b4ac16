#include "internal/checkpoint.hpp"

#include <algorithm>

#include "internal/layer_description.hpp"
#include "internal/safetensors.hpp"
#include "internal/trainer_state.hpp"

namespace trainer::internal {
namespace {

using detail::Json;

struct Counters {
  std::int64_t steps;
  double rate;
  int largest_part;
  TrainingState running;

  /// Each under its name in the file.
  void visit(const auto& field) {
    field("steps", steps);
    field("rate", rate);
    field("largest_part", largest_part);
    field("epoch_loss", running.totals.loss);
    field("epoch_count", running.totals.count);
    field("epoch_correct", running.totals.correct);
    field("updates", running.updates);
    field("skipped", running.skipped);
    field("skipped_in_a_row", running.skipped_in_a_row);
    field("updates_at_this_scale", running.updates_at_this_scale);
    field("loss_scale", running.loss_scale);
  }
};

std::vector<std::string> differences(const Json& before, const Json& now) {
  std::vector<std::string> names;
  for (const std::string& name : now.keys()) {
    const auto earlier = before.find(name);  // an older release's file may lack it
    if (!earlier || earlier->dump() == now[name].dump()) continue;
    names.push_back(name);
  }
  return names;
}

/// Release 0.1 didn't note them. A parameter whose second moments are all zero had no update by then, which
/// can only be told from a gradient of zero if its layer is frozen.
std::vector<std::int64_t> read_missed_updates(TensorFile& file, const Json& position,
                                              const TrainerState& trainer, std::int64_t updates) {
  const std::vector<ModelState::Entry>& entries = trainer.model.state().entries;
  std::vector<std::int64_t> missed(entries.size());
  if (const auto noted = position.find("missed_updates")) {
    missed = noted->as<std::vector<std::int64_t>>();
    require<DataError>(
        missed.size() == entries.size() &&
            std::ranges::all_of(missed, [&](std::int64_t count) { return count >= 0 && count <= updates; }),
        "missed_updates doesn't suit the parameters");
    return missed;
  }
  for (std::size_t i = 0; i < entries.size() && trainer.second_moments; ++i) {
    if (!entries[i].layer->frozen()) continue;
    file.require("second_moment." + entries[i].name, entries[i].parameter->shape);
    const Tensor moments = file.read("second_moment." + entries[i].name);
    if (std::ranges::all_of(moments.values(), [](float moment) { return moment == 0; })) missed[i] = updates;
  }
  return missed;
}

}  // namespace

std::vector<NamedTensor> as_parameters(const Model& model, const std::string& prefix, const Tensor& flat) {
  std::vector<NamedTensor> tensors;
  for (const auto& entry : model.state().entries) tensors.push_back({prefix + entry.name, entry.in(flat)});
  return tensors;
}

Checkpoint::Checkpoint(TrainerState& trainer) : trainer_(trainer) {
  const Model& model = trainer.model;
  for (const auto& [prefix, flat] : {std::pair("weights.", model.state().values),
                                     {"first_moment.", trainer.first_moments},
                                     {"second_moment.", trainer.second_moments}}) {
    if (flat) std::ranges::move(as_parameters(model, prefix, flat), std::back_inserter(tensors));
  }
  for (const auto& [name, tensor] : model.carried_states()) tensors.push_back({"carried." + name, tensor});

  Counters counters{trainer.steps, trainer.rate, trainer.largest_part, trainer.read_running()};
  counters.visit([&](const char* name, auto value) { position.set(name, value); });
  position.set("gradient_norm", counters.running.gradient_norm)
      .set("missed_updates", trainer.missed.after(counters.running.updates))
      .set("sparse_updates", trainer.sparse_updates);

  const detail::OptimizerSettings& optimizer = trainer.optimizer;
  Metadata described = model_metadata(model, {});
  identity.set("seed", described["trainer.seed"])
      .set("layers", digest(describe_layers(model.layers(), true).dump()))
      .set("optimizer", static_cast<int>(optimizer.kind));
  circumstances.set("device", model.context().description())
      .set("engine", model.engine())
      .set("precision", to_string(model.precision()))
      .set("split of the batch", trainer.largest_part)
      .set("number of ranks", trainer.parallel ? trainer.parallel->group().size() : 1)
      .set("release", version())
      .set("clip", trainer.options.clip)
      .set("optimizer's settings",
           std::vector{optimizer.beta1, optimizer.beta2, optimizer.epsilon, optimizer.weight_decay});
}

void Checkpoint::save(detail::AtomicFile& file, Metadata metadata) const {
  metadata["trainer.position"] = position.dump();
  metadata["trainer.identity"] = identity.dump();
  metadata["trainer.circumstances"] = circumstances.dump();
  write_tensors(file, "checkpoint", trainer_.model.context(), tensors, metadata);
}

std::vector<std::string> Checkpoint::load(const std::filesystem::path& path,
                                          const std::function<void(const Json&)>& read_position) {
  TensorFile file(path);
  if (file.kind() != "checkpoint") file.refuse("is not a checkpoint");
  Counters stored{};
  std::vector<std::string> changed;
  MissedUpdates missed;
  bool sparse_updates = false;  // release 0.1 updated all rows, and its runs go on so
  try {
    const auto names = differences(Json::parse(file.text("trainer.identity")), identity);
    require(names.empty(), "can't resume from ", path, ", because this differs from that run's: ", names,
            ". Repeat its data and settings, or start a new run elsewhere");
    const Json numbers = Json::parse(file.text("trainer.position"));
    stored.visit([&](const char* name, auto& value) { read_number(numbers, name, value); });
    const std::int64_t updates = stored.running.updates;
    missed = {trainer_.model.state(), read_missed_updates(file, numbers, trainer_, updates), updates};
    if (const auto noted = numbers.find("gradient_norm")) stored.running.gradient_norm = noted->as<float>();
    if (const auto noted = numbers.find("sparse_updates")) sparse_updates = noted->as<bool>();
    if (read_position) read_position(numbers);
    if (const int fits = trainer_.largest_part;
        fits > 0 && (stored.largest_part == 0 || fits < stored.largest_part)) {
      stored.largest_part = fits;
    }
    circumstances.set("split of the batch", stored.largest_part);
    changed = differences(Json::parse(file.text("trainer.circumstances")), circumstances);
  } catch (const DataError& error) {
    file.refuse_damaged(error.what());
  }
  for (const auto& [name, tensor] : tensors) file.require(name, tensor.shape());
  if (!changed.empty()) {
    trainer_.model.context().log(
        LogLevel::warning,
        concat("the resume is inexact, because this differs from the earlier run's: ", changed));
  }

  // All is checked, so the trainer changes as a whole.
  const Context& context = trainer_.model.context();
  file.read(tensors, &context);
  trainer_.steps = stored.steps;
  trainer_.rate = stored.rate;
  trainer_.largest_part = stored.largest_part;
  trainer_.missed = std::move(missed);
  trainer_.sparse_updates = sparse_updates;
  ++trainer_.model.state().revision;  // plans have frozen those two
  trainer_.write_running(stored.running);
  return changed;
}

}  // namespace trainer::internal

namespace trainer {

void Trainer::save_checkpoint(const std::filesystem::path& path, const Metadata& metadata) const {
  internal::check_metadata(metadata);
  detail::AtomicFile file(path);
  internal::Checkpoint(*state_).save(file, metadata);
}

void Trainer::load_checkpoint(const std::filesystem::path& path) { internal::Checkpoint(*state_).load(path); }

}  // namespace trainer
