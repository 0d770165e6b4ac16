#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <trainer/model_file.hpp>
#include <trainer/tasks.hpp>

#include "common/task.hpp"

namespace trainer::internal {

/// Throws InvalidArgument with the choices if there is no such task.
const TaskType& task_type(std::string_view name);

/// What a model file says about its task.
struct StoredTask {
  /// `model` is a model file or a run folder.
  explicit StoredTask(const std::filesystem::path& model);
  static Metadata metadata(std::string_view name, const Task& task);

  /// The task with its vocabularies and scalers, under these settings.
  std::unique_ptr<Task> restore(const Context& context, const Settings& chosen) const;

  std::filesystem::path file;
  std::string name;
  Settings settings;
  Json state;
};

/// Builds the task's layers, and refuses more parameters than the stated limit before they take memory.
Model build_model(Task& task, const Context& context);
/// Fills in what describes the task, the model and the device.
RunInfo describe_run(std::string_view name, const Task& task, const Model& model);
/// Logs a warning if `metrics`, which are of the part named, are no better than the task's baseline.
void warn_if_beaten(const Context& context, const Goal& goal, const Metrics& metrics, std::string_view part);

}  // namespace trainer::internal
