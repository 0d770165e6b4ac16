// The B operands of the sweeps in one block; see block_sweep.cuh. In shared memory, a sequence is a row:
//
//   sequence 0   | thread 0's two units | thread 4's | thread 8's | ...
//   sequence 1   | thread 1's           | thread 5's | ...
#pragma once

#include "fused/fragments.cuh"

namespace trainer::internal::cuda {

struct BlockGeometry {
  int padded;
  /// With 1, half of the MMA's columns are idle and a step is shorter. With 2, a block has twice the
  /// sequences.
  int sequences_per_lane;
  int prefetch_depth;

  constexpr int sequences() const { return 4 * sequences_per_lane; }
  constexpr int blocks() const { return 1; }
  constexpr int mma_threads() const { return 2 * padded; }
  constexpr int forward_fragments() const { return padded / 4; }
  constexpr int backward_fragments() const { return padded / 4; }
  /// The widest input that the forward sweep multiplies itself. Beyond that, a GEMM is quicker.
  constexpr int max_input() const { return 32 * sequences_per_lane; }

  static constexpr int unit_of(FragmentElement at) { return at.thread / 4 * 2 + at.lower; }
  /// The order in which a lane's 16 bytes of a row are the B operands of two MMAs as they stand.
  static constexpr int k_of(int mma, int column) {
    return mma / 2 * 32 + column % 8 / 2 * 8 + mma % 2 * 4 + column / 8 * 2 + column % 2;
  }
  constexpr WeightIndex forward_weight(FragmentElement at) const {
    return {unit_of(at), at.fragment % slots, k_of(at.fragment / slots, at.column)};
  }
  constexpr WeightIndex backward_weight(FragmentElement at) const {
    const int k = k_of(at.fragment, at.column);
    return {k / slots, k % slots, unit_of(at)};
  }
};

/// A thread's view of a B operand: `columns` numbers for each sequence. There are several copies, since later
/// steps' are written while one's are read.
template <BlockGeometry shape, int columns, int copies = 2>
class BlockOperand {
  static constexpr int per_lane = shape.sequences_per_lane;
  static constexpr int row_bytes = 2 * columns + 64;  // the 64 puts neighbouring rows in other banks
  using OfTwoUnits = Words<columns / shape.padded>;

 public:
  struct alignas(16) Storage {
    std::byte of_step[copies][shape.sequences() * row_bytes];
  };

  /// With one sequence a lane, each odd column of the MMA repeats the one before. With `folds` it reads the
  /// next 32 numbers of the row instead, which halves the loads.
  __device__ BlockOperand(Storage& storage, bool folds)
      : storage_(storage),
        read_(ptx::keep_in_register(threadIdx.x % 32 / 4 * per_lane / 2 * row_bytes + threadIdx.x % 4 * 16 +
                                    (folds ? threadIdx.x / 4 % 2 * 64 : 0))),
        written_(ptx::keep_in_register(threadIdx.x % 4 * per_lane * row_bytes +
                                       threadIdx.x / 4 * sizeof(OfTwoUnits))) {}

  /// This lane's part of the i-th 32 columns, which is the B operands of two MMAs.
  __device__ Vector<Words<2>, 2> read(int step, int i) const {
    const Words<4> both = *reinterpret_cast<const Words<4>*>(copy_of(step) + read_ + 64 * i);
    return {part_of<2>(both, 0), part_of<2>(both, 1)};
  }
  /// What it writes, for its i-th sequence.
  __device__ OfTwoUnits& own(int step, int i) const {
    return *reinterpret_cast<OfTwoUnits*>(copy_of(step) + written_ + i * row_bytes);
  }

 private:
  __device__ std::byte* copy_of(int step) const { return storage_.of_step[step & (copies - 1)]; }

  Storage& storage_;
  unsigned read_;
  unsigned written_;
};

}  // namespace trainer::internal::cuda
