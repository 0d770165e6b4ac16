#pragma once

#include <functional>

#include "internal/packed_cell.hpp"
#include "recurrent/sorted_batch.hpp"

namespace trainer::internal::cpu {

/// What one thread does in one phase of a recurrence.
struct Share {
  int direction;
  Interval ranks;    ///< Its sequences.
  Interval units;    ///< Its part of padded_hidden.
  Interval columns;  ///< Its part of padded_state.
  int steps;         ///< The length of its longest sequence.
  int turn;          ///< From 0 to `steps`, both included.
  int stage;         ///< 0, and then 1 if the cell projects.
};

/// Runs all phases of a layer's recurrence: each turn, and within it each stage.
///
/// A *chain* is one direction of a slice of the batch, and chains never meet. Only where slices would get
/// too thin to pay for reading the weights do several threads share a chain, by units; all of its shares
/// of a phase then end before any of the next begins.
void run_recurrence(Machine& machine, const SortedBatch& batch, const CellLayout& layout, int directions,
                    const std::function<void(const Share&)>& work);

}  // namespace trainer::internal::cpu
