#pragma once

#include <vector>

#include <trainer/detail/task_kind.hpp>

#include "table/profile.hpp"

namespace trainer::internal {

/// Columns by their index.
using Indices = std::vector<std::size_t>;

/// The task that a table serves, and what each of its columns does in it.
struct Roles {
  TaskKind task;
  /// The inputs of a row are the steps of one sequence, as in UCR tables; or of one series to forecast.
  bool sequence_per_row = false;
  Indices inputs, targets, time, texts;
  Indices future;                 ///< Among the inputs.
  Indices ids;                    ///< Say which rows form a sequence.
  Indices row_names;              ///< Only name the sequences, where each is one row.
  std::vector<bool> categorical;  ///< By column.
};

}  // namespace trainer::internal
