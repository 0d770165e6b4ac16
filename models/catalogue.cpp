#include <fstream>
#include <system_error>
#include <utility>

#include <trainer/detail/files.hpp>
#include <trainer/detail/messages.hpp>

#include "catalogue.hpp"
#include "common/settings.hpp"

namespace trainer::internal {

namespace {

constexpr std::int64_t max_parameters = 1'000'000'000;

std::filesystem::path model_file(const std::filesystem::path& model) {
  std::error_code absent;
  return std::filesystem::is_directory(model, absent) ? model / "model.safetensors" : model;
}

std::int64_t count_parameters(const Layer& layer) {
  std::int64_t count = 0;
  for (const Parameter& parameter : layer.parameters()) count += parameter.shape.elements();
  for (const auto& child : layer.children()) count += count_parameters(*child);
  return count;
}

}  // namespace

const TaskType& task_type(std::string_view name) {
  const TaskType* const types[] = {&tag_task,      &lm_task,      &classify_task,
                                   &forecast_task, &regress_task, &ctc_task};
  const auto* found = std::ranges::find(types, name, &TaskType::name);
  require(found != std::end(types), "--task must be one of ", transformed(types, &TaskType::name), ", not \"",
          name, '"');
  return **found;
}

StoredTask::StoredTask(const std::filesystem::path& model)
    : StoredTask(load_metadata(model_file(model)), model_file(model)) {}

StoredTask::StoredTask(Metadata stored, std::filesystem::path named) : file(std::move(named)) {
  name = stored["task"];
  require<DataError>(!name.empty(), file,
                     " doesn't hold a ready task; give a run folder or its model.safetensors");
  try {
    settings = stored_settings(Json::parse(stored["task.settings"]));
    state = Json::parse(stored["task.state"]);
  } catch (const Error& error) {
    throw DataError(concat(file.string(), " is damaged: ", error.what()));
  }
}

Metadata StoredTask::metadata(std::string_view name, const Task& task) {
  Metadata metadata{{"task", std::string(name)},
                    {"task.settings", store(task.settings()).dump()},
                    {"task.state", task.state().dump()}};
  if (task.needs_second_format()) metadata["task.version"] = "2";
  return metadata;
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

void write_training_files(const detail::Folder& folder, const TrainJob& job) {
  Json files = Json::array();
  for (const std::filesystem::path& file :
       {std::filesystem::path(job.reading.history), job.data, job.valid}) {
    if (!file.empty()) files.push(std::filesystem::absolute(file).string());
  }
  detail::AtomicFile file(folder, training_files_name);
  file.append(files.dump() + '\n');
  file.commit();
}

Model build_model(Task& task, const Context& context) {
  Model model(context, {.seed = task.settings().seed});
  task.build(model);
  const std::int64_t count = count_parameters(model.layers());
  require(count <= max_parameters, "the model would have ", count, " parameters, and the limit is ",
          max_parameters, "; lower --hidden, --layers or --embedding");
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
          .precision = std::string(to_string(model.training_precision(task.settings().batch))),
          .metric = goal.metric,
          .baseline = goal.baseline,
          .baseline_method = goal.baseline_method};
}

Goal with_better_baseline(Goal goal, const Metrics& metrics) {
  const double first = metrics[goal.baseline], other = metrics[goal.other_baseline];
  if (goal.higher_is_better ? other > first : other < first) goal.swap_baselines();
  return goal;
}

void warn_if_beaten(const Context& context, Goal goal, const Metrics& metrics, std::string_view part) {
  goal = with_better_baseline(std::move(goal), metrics);
  const double result = metrics[goal.metric];
  const double baseline = metrics[goal.baseline];
  if (goal.higher_is_better ? result < baseline : result > baseline) {
    context.log(LogLevel::warning, concat("on the ", part, " data the model's ", goal.metric, " of ", result,
                                          " loses to ", goal.baseline_method, ", which gives ", baseline));
  }
}

}  // namespace trainer::internal

std::vector<std::string> trainer::detail::training_files(const std::filesystem::path& run) {
  const std::filesystem::path file = run / internal::training_files_name;
  std::string line;
  if (run.empty() || !std::getline(std::ifstream(file), line)) return {};
  try {
    return Json::parse(line).as<std::vector<std::string>>();
  } catch (const DataError& error) {
    throw DataError(concat(file, " is no list of files: ", error.what()));
  }
}
