#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

namespace trainer::internal {

/// The ready tasks, in the order of task_names.
enum class TaskKind { tag, classify, forecast, regress, lm, ctc, none };
inline constexpr std::array<std::string_view, 7> task_names{"tag", "classify", "forecast", "regress",
                                                            "lm",  "ctc",      ""};

constexpr std::string_view name_of(TaskKind task) { return task_names[static_cast<std::size_t>(task)]; }

/// `none` for an empty or unknown name.
constexpr TaskKind task_named(std::string_view name) {
  return static_cast<TaskKind>(std::find(task_names.begin(), task_names.end() - 1, name) -
                               task_names.begin());
}

}  // namespace trainer::internal
