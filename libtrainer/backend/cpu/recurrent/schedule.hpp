#pragma once

#include <functional>

#include "internal/packed_cell.hpp"
#include "recurrent/sorted_batch.hpp"

namespace trainer::internal::cpu {

/// How the recurrences of a stack are shared out.
///
/// A *chain* is one direction of a slice of the batch, and chains never meet. Only where slices would get too
/// thin to pay for reading the weights do several threads share a chain, by units.
struct Split {
  int workers;
  int directions;
  int stages;
  int slices;  ///< Of the batch.
  int parts;   ///< Of a chain.
};

Split choose_split(const Machine& machine, const RecurrentShape& shape, const Rows& rows);

/// What one thread does in one phase of a recurrence.
struct Share {
  int direction;
  Interval ranks;  ///< Its slice.
  int steps;       ///< The length of its longest sequence.
  int turn;        ///< From 0 to `steps`, both included.
  int stage;       ///< 0, and then 1 if the cell projects.
  int part;
};

/// Runs all phases of a layer's recurrence: each turn, and within it each stage. All parts of a chain end a
/// phase before any begins the next.
void run_recurrence(Machine& machine, const Split& split, const SortedBatch& batch,
                    const std::function<void(const Share&)>& work);

}  // namespace trainer::internal::cpu
