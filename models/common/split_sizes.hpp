#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include <trainer/task_options.hpp>

namespace trainer::internal {

/// How many of the `total` items in job.data go to training, validation and test. It follows --split, or
/// else the `fractions` for validation and test; a part that has a file of its own gets none. `items` names
/// them for messages, as "sentences".
std::array<std::size_t, 3> split_sizes(const TrainJob& job, std::size_t total,
                                       std::array<double, 2> fractions, std::string_view items);

}  // namespace trainer::internal
