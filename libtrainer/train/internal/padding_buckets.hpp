#pragma once

#include <cstddef>
#include <vector>

#include <trainer/dataset.hpp>

namespace trainer::internal {

/// The shapes that a fit pads its ragged batches to on a GPU.
///
/// Each new shape loads kernels and takes a graph, so memory would creep up for as long as shuffling turns up
/// rare ones. The buckets have only shapes that the first epoch is sure to run. It follows from the data and
/// the seed, so a resumed run pads alike and computes the same bits.
class PaddingBuckets {
 public:
  PaddingBuckets() = default;
  /// Starts that epoch of the data, and looks at up to 100 of its batches.
  PaddingBuckets(Dataset& data, const Epoch& first);

  /// Pads to the first shape that holds the batch, if there is one; with `to_largest`, to the largest. That
  /// is for a run's first batch, which makes sure of that shape, and for each epoch's last, whose size is its
  /// own.
  Batch pad(Batch batch, bool to_largest) const;

 private:
  struct Field {
    int steps;
    bool ragged;
  };
  struct Entry {
    int sequences;
    std::vector<Field> fields;
  };

  static Entry entry_of(const Batch& batch);
  static bool holds(const Entry& entry, const Entry& batch);

  std::vector<Entry> entries_;  // from short to long, and then the data's largest
};

}  // namespace trainer::internal
