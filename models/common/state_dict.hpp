#pragma once

#include <filesystem>
#include <string>

#include "common/task.hpp"

namespace trainer::internal {

/// A file of weights from PyTorch to start a ready task from. It names no task and holds no vocabulary.
class StateDict {
 public:
  /// Finds the recurrent module among the keys that start with `prefix`: the one named "recurrent", or else
  /// the only one. Throws DataError, listing them, if there is no such module.
  StateDict(std::filesystem::path file, std::string prefix);

  /// Whether --from names such a file rather than a ready task's model.
  static bool is_meant(const TrainJob& job);

  /// The kind and sizes that the weights imply.
  Settings architecture(const TaskType& task) const;
  /// Fills the recurrent layer, and every other parameter that the file has under its name and shape.
  void start(const Model& model) const;

 private:
  /// No axes if the file has no such recurrent weight or embedding.
  Shape shape(const std::string& key) const;

  std::filesystem::path file_;
  std::string prefix_;
  std::string recurrent_;  // the prefix of that module's keys
  std::vector<std::pair<std::string, Shape>> shapes_;
};

}  // namespace trainer::internal
