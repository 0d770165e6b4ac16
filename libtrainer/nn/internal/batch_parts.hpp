#pragma once

#include <vector>

#include <trainer/batch.hpp>

namespace trainer::internal {

/// Sequences of a batch that run together.
struct BatchPart {
  Batch batch;  ///< Has all the sequences, so that each keeps its number, but perhaps only this part's steps.
  int first;
  int count;
};

/// Where a few long sequences would make a batch mostly padding: those alone, and the runs of others between
/// them, each cut to its own longest. Empty for any other batch.
std::vector<BatchPart> split_by_length(const Batch& batch, Location runs_on);

/// Appends `whole` in parts of `size`, and what is left over.
void append_slices(const BatchPart& whole, int size, std::vector<BatchPart>& parts);

}  // namespace trainer::internal
