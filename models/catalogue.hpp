#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/detail/files.hpp>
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
  /// `named` is for messages.
  StoredTask(Metadata stored, std::filesystem::path named);
  static Metadata metadata(std::string_view name, const Task& task);

  /// The task with its vocabularies and scalers, under these settings.
  std::unique_ptr<Task> restore(const Context& context, const Settings& chosen) const;

  std::filesystem::path file;
  std::string name;
  Settings settings;
  Json state;
};

inline constexpr const char* training_files_name = "training-files.json";
/// A forecast's run folder names the files that it was trained on, so that later files can continue them. The
/// model file itself holds neither paths nor data.
void write_training_files(const detail::Folder& folder, const TrainJob& job);

/// Builds the task's layers, and refuses more parameters than the stated limit before they take memory.
Model build_model(Task& task, const Context& context);
/// Fills in what describes the task, the model and the device.
RunInfo describe_run(std::string_view name, const Task& task, const Model& model);
/// The goal, with the baseline that did better first.
Goal with_better_baseline(Goal goal, const Metrics& metrics);
/// Logs a warning if `metrics`, which are of the part named, are no better than the task's baseline.
void warn_if_beaten(const Context& context, Goal goal, const Metrics& metrics, std::string_view part);

}  // namespace trainer::internal
