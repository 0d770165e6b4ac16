#include <system_error>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "catalogue.hpp"
#include "common/settings.hpp"

namespace trainer::internal {

using detail::concat;

namespace {

constexpr TaskType task_types[] = {
    {.name = "tag",
     .make = make_tag_task,
     .has_built_in_data = true,
     .always_embeds = true,
     .tags_words = true},
    {.name = "lm", .make = make_lm_task, .always_embeds = true},
    {"classify", make_classify_task},
    {"forecast", make_forecast_task},
    {"regress", make_regress_task},
    {.name = "ctc", .make = make_ctc_task, .has_built_in_data = true, .decodes = true},
};

constexpr std::int64_t max_parameters = 1'000'000'000;

std::int64_t count_parameters(const Layer& layer) {
  std::int64_t count = 0;
  for (const Parameter& parameter : layer.parameters()) count += parameter.shape.elements();
  for (const auto& child : layer.children()) count += count_parameters(*child);
  return count;
}

}  // namespace

const TaskType& task_type(std::string_view name) {
  std::string names;
  for (const TaskType& type : task_types) {
    if (type.name == name) return type;
    names += concat(names.empty() ? "" : ", ", type.name);
  }
  throw InvalidArgument(concat("--task must be one of ", names, ", not \"", name, '"'));
}

StoredTask::StoredTask(const std::filesystem::path& model) {
  std::error_code absent;
  file = std::filesystem::is_directory(model, absent) ? model / "model.safetensors" : model;
  Metadata stored = load_metadata(file);
  name = stored["task"];
  if (name.empty()) {
    throw DataError(file.string() + " doesn't hold a ready task; give a run folder or its model.safetensors");
  }
  try {
    settings = stored_settings(Json::parse(stored["task.settings"]));
    state = Json::parse(stored["task.state"]);
  } catch (const Error& error) {
    throw DataError(concat(file.string(), " is damaged: ", error.what()));
  }
}

Metadata StoredTask::metadata(std::string_view name, const Task& task) {
  return {{"task", std::string(name)},
          {"task.settings", store(task.settings()).dump()},
          {"task.state", task.state().dump()}};
}

std::unique_ptr<Task> StoredTask::restore(const Context& context, const Settings& chosen) const {
  try {
    std::unique_ptr<Task> task = task_type(name).make(context, chosen);
    task->load(state);
    return task;
  } catch (const Error& error) {
    throw DataError(concat(file.string(), " is damaged, or from a newer release: ", error.what()));
  }
}

Model build_model(Task& task, const Context& context) {
  Model model(context, {.seed = task.settings().seed});
  task.build(model);
  if (const std::int64_t count = count_parameters(model.layers()); count > max_parameters) {
    throw InvalidArgument(concat("the model would have ", count, " parameters, and the limit is ",
                                 max_parameters, "; lower --hidden, --layers or --embedding"));
  }
  return model;
}

RunInfo describe_run(std::string_view name, const Task& task, const Model& model) {
  const Goal goal = task.goal();
  return {.task = std::string(name),
          .settings = task.settings(),
          .parameters = count_parameters(model.layers()),
          .device = model.context().device(),
          .device_description = model.context().description(),
          .engine = model.engine(),
          .precision = std::string(to_string(model.precision())),
          .metric = goal.metric,
          .baseline = goal.baseline,
          .baseline_method = goal.baseline_method};
}

void warn_if_beaten(const Context& context, const Goal& goal, const Metrics& metrics, std::string_view part) {
  const double result = metrics[goal.metric];
  const double baseline = metrics[goal.baseline];
  if (goal.higher_is_better ? result < baseline : result > baseline) {
    context.log(LogLevel::warning, concat("on the ", part, " data the model's ", goal.metric, " of ", result,
                                          " loses to ", goal.baseline_method, ", which gives ", baseline));
  }
}

}  // namespace trainer::internal
