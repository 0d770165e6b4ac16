// The tensor-core sweeps of a layer whose recurrent weights fit the registers of one block, which then
// exchanges nothing. A warp owns 16 units. Its accumulators come out as whole cells, so they never leave its
// registers:
//
//                  sequences of lane % 4
//   row lane / 4   [ unit 2 (lane / 4)     ]  x  four accumulators, one a slot
//   the same + 8   [ unit 2 (lane / 4) + 1 ]
//
//   forward   h in shared memory --mma--> slots --cells--> h, one barrier
//   backward  the slots' gradients in shared memory --mma--> dh --cells--> the slots' gradients, one barrier
//
// Most steps have nothing optional to do. Those run in an inner loop with no branch, where the compiler
// spreads the loads and stores between the MMAs.
#pragma once

#include "fused/backward_cells.cuh"
#include "fused/forward_cells.cuh"
#include "fused/fragments.cuh"
#include "fused/tile.cuh"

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

/// A thread's view of the B operand: `columns` numbers for each sequence, twice, since one step's are written
/// while the last one's are read.
template <BlockGeometry shape, int columns>
class BlockOperand {
  static constexpr int per_lane = shape.sequences_per_lane;
  static constexpr int row_bytes = 2 * columns + 64;  // the 64 puts neighbouring rows in other banks
  using OfTwoUnits = Words<columns / shape.padded>;

 public:
  struct alignas(16) Storage {
    std::byte copies[2][shape.sequences() * row_bytes];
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
    const Words<4> both = *reinterpret_cast<const Words<4>*>(storage_.copies[step & 1] + read_ + 64 * i);
    return {part_of<2>(both, 0), part_of<2>(both, 1)};
  }
  /// To its i-th sequence.
  __device__ void write(int step, int i, const OfTwoUnits& words) const {
    *reinterpret_cast<OfTwoUnits*>(storage_.copies[step & 1] + written_ + i * row_bytes) = words;
  }

 private:
  Storage& storage_;
  unsigned read_;
  unsigned written_;
};

/// Makes something for each of a lane's sequences.
template <int count, class Make>
__device__ auto make_each(Make make) {
  if constexpr (count == 1) {
    return std::array{make(0)};
  } else {
    return std::array{make(0), make(1)};
  }
}

template <Format format, BlockGeometry shape>
struct BlockForward {
  using Arguments = ForwardSweep;
  static constexpr SweepPass pass = SweepPass::forward;
  static constexpr BlockGeometry geometry = shape;
  static constexpr int padded = geometry.padded;
  static constexpr int per_lane = geometry.sequences_per_lane;
  static constexpr int threads = geometry.mma_threads();
  using Cells = ForwardCells<format, 2, geometry.prefetch_depth, threads>;
  using Operand = BlockOperand<shape, padded>;
  struct Shared {
    typename Operand::Storage h;
    typename Cells::Storage inputs[per_lane];
  };

  static __device__ void run(const ForwardSweep& sweep, const Tile& tile, Shared& shared) {
    const Fragments<padded / 4, padded / 4, threads> weights(sweep, tile.direction, nullptr);
    const Operand h(shared.h, false);
    const Track first{0, tile.direction, static_cast<int>(threadIdx.x / 4 * 2)};
    const auto scale = scale_for_h<format>(sweep, tile);
    const float4 upper = scale.up(first.biases(sweep)), lower = scale.up(first.beside(1).biases(sweep));
    auto cells = make_each<per_lane>([&](int i) {
      return Cells(sweep, tile.track(threadIdx.x % 4 * per_lane + i, first.unit), scale, shared.inputs[i],
                   ptx::keep_in_register(threadIdx.x));
    });
#pragma unroll
    for (int i = 0; i < per_lane; ++i) h.write(0, i, cells[i].first_h());

    const int steps = tile.steps();
    const int length = tile.track(threadIdx.x % 8, 0).length;  // each warp knows all
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      const auto take_step = [&](int step, bool may_be_special) {
        __syncthreads();
        Vector<Words<2>, 2> b[padded / 32];
#pragma unroll
        for (int k = 0; k < padded / 32; ++k) b[k] = h.read(step, k);
        const auto inputs = make_each<per_lane>([&](int i) { return cells[i].take_inputs(step); });
        float4 sums[slots];
#pragma unroll
        for (int i = 0; i < slots; ++i)
          sums[i] = {pick(upper, i), pick(upper, i), pick(lower, i), pick(lower, i)};
        // Two slots at a time, so that the first two are squashed while the others are multiplied.
#pragma unroll
        for (int i = 0; i < slots * padded / 16; ++i) {
          const int slot = i / (padded / 8) * 2 + i % 2, k = i % (padded / 8) / 2;
          ptx::mma<operand_format(format)>(sums[slot], weights[slots * k + slot], b[k / 2][k % 2]);
        }
#pragma unroll
        for (int i = 0; i < per_lane; ++i) cells[i].begin(cell, step, inputs[i]);
        Cells::commit_loads();
#pragma unroll
        for (int i = 0; i < per_lane; ++i) {
          const auto slots_at = [&](int at) {
            return float4{pick(sums[0], at), pick(sums[1], at), pick(sums[2], at), pick(sums[3], at)};
          };
          h.write(step + 1, i, cells[i].passed_on(cells[i].advance(cell, {slots_at(i), slots_at(i + 2)})));
        }
#pragma unroll
        for (int i = 0; i < per_lane; ++i) cells[i].settle(step, may_be_special);
      };
      for (int step = 0; step < steps; ++step) {
        const int own = cells[0].next_special(step, length);
#pragma unroll 1
        for (const int special = min(-max_over_warp(-own), steps - 1); step < special; ++step)
          take_step(step, false);
        take_step(step, true);
      }
#pragma unroll
      for (int i = 0; i < per_lane; ++i) cells[i].begin(cell, steps, {});
    });
#pragma unroll
    for (int i = 0; i < per_lane; ++i) cells[i].pad(steps);
  }
};

template <Format format, BlockGeometry shape>
struct BlockBackward {
  using Arguments = BackwardSweep;
  static constexpr SweepPass pass = SweepPass::backward;
  static constexpr BlockGeometry geometry = shape;
  static constexpr int padded = geometry.padded;
  static constexpr int per_lane = geometry.sequences_per_lane;
  static constexpr int threads = geometry.mma_threads();
  using Cells = BackwardCells<format, 2, geometry.prefetch_depth, threads>;
  using Operand = BlockOperand<shape, padded * slots>;
  struct Shared {
    typename Operand::Storage gradients;
    ScaleVote<format, geometry.sequences(), padded / span_units, 4, 32> vote;
    typename Cells::Storage inputs[per_lane];
  };

  static __device__ void run(const BackwardSweep& sweep, const Tile& tile, Shared& shared) {
    const Fragments<padded / 4, padded / 4, threads> weights(sweep, tile.direction, nullptr);
    constexpr bool folds = per_lane == 1;
    const Operand gradients(shared.gradients, folds);
    const int steps = tile.steps();
    const int length = tile.track(threadIdx.x % 8, 0).length;  // each warp knows all
    auto cells = make_each<per_lane>([&](int i) {
      return Cells(sweep, tile.track(threadIdx.x % 4 * per_lane + i, threadIdx.x / 4 * 2), steps,
                   shared.inputs[i], ptx::keep_in_register(threadIdx.x));
    });
#pragma unroll
    for (int i = 0; i < per_lane; ++i) gradients.write(steps, i, {});

    Floats<2> dh[per_lane];
    Scale<format> scales[per_lane] = {};
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      // Step -1 only brings the gradient to the first state.
      const auto take_step = [&](int step, bool may_be_special) {
        __syncthreads();
        float4 chains[4] = {};  // an MMA must wait for the one before on the same sums
        const auto multiply = [&](int first, int end) {
#pragma unroll
          for (int k = first; k < end; ++k) {
            const auto b = gradients.read(step + 1, folds ? k / 2 * 2 : k);
            ptx::mma<operand_format(format)>(chains[k % 2 * 2], weights[2 * k], b[0]);
            ptx::mma<operand_format(format)>(chains[k % 2 * 2 + 1], weights[2 * k + 1], b[1]);
          }
        };
        multiply(0, 4);  // the inputs come early enough to be prepared among the rest
        const auto inputs = make_each<per_lane>([&](int i) { return cells[i].take_inputs(step); });
        multiply(4, padded / 8);
        const float4 even = chains[0] + chains[1], odd = chains[2] + chains[3];
        const float4 sums = even + (folds ? float4{odd.y, 0, odd.w, 0} : odd);
#pragma unroll
        for (int i = 0; i < per_lane; ++i) {
          dh[i] = {scales[i].down(pick(sums, i)), scales[i].down(pick(sums, i + 2))};
          cells[i].finish(step + 1);
          cells[i].prepare(cell, step, inputs[i]);
        }
        if (may_be_special) {
          if (step < 0) return;
#pragma unroll
          for (int i = 0; i < per_lane; ++i) cells[i].adjust(step);
        }
        Cells::commit_loads();
#pragma unroll
        for (int i = 0; i < per_lane; ++i) {
          cells[i].advance(cell, dh[i]);
          shared.vote.offer(threadIdx.x % 4 * per_lane + i, threadIdx.x / 32, cells[i].largest());
        }
        if constexpr (format == Format::fp32) __syncthreads();
#pragma unroll
        for (int i = 0; i < per_lane; ++i) {
          scales[i] = shared.vote.result(threadIdx.x % 4 * per_lane + i);
          gradients.write(step, i, cells[i].operand(0, scales[i]));
        }
      };
      for (int step = steps - 1; step >= -1; --step) {
        const int own = cells[0].next_special(step, length);
#pragma unroll 1
        for (const int special = max_over_warp(own); step > special; --step) take_step(step, false);
        take_step(step, true);
      }
    });

#pragma unroll
    for (int i = 0; i < per_lane; ++i) cells[i].end(dh[i]);
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      float4 sum = cells[0].bias_sum(j);
      if constexpr (per_lane == 2) sum = sum + cells[1].bias_sum(j);
      sum = sum_over_lanes<1, 4>(sum);
      if (threadIdx.x % 4 == 0) cells[0].store_bias_part(tile.first / (4 * per_lane), j, sum);
    }
  }
};

/// A block for each tile.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads)
    sweep_in_block(const __grid_constant__ typename Kernel::Arguments sweep) {
  extern __shared__ __align__(128) std::byte shared[];
  Kernel::run(sweep, Tile(sweep, blockIdx.x, {4 * Kernel::per_lane}),
              *ptx::keep_in_register(reinterpret_cast<typename Kernel::Shared*>(shared)));
}

template <Format format, BlockGeometry geometry>
class BlockSweeper final
    : public FragmentSweeper<format, BlockForward<format, geometry>, BlockBackward<format, geometry>> {
  using Forward = BlockForward<format, geometry>;
  using Backward = BlockBackward<format, geometry>;

 public:
  explicit BlockSweeper(const Card& card)
      : card_(card),
        resident_(std::min(count_resident(card, sweep_in_block<Forward>, shape_of<Forward>(1)),
                           count_resident(card, sweep_in_block<Backward>, shape_of<Backward>(1)))) {}
  bool fits() const { return resident_ > 0; }

  double cycles_per_step(SweepPass /*pass*/, int batch, int copies) const override {
    const int tiles = tiles_of(batch, copies);
    const int per_multiprocessor = ceil_div(std::min(tiles, resident_), card_.multiprocessors);
    const double mmas = card_.cycles_per_mma * geometry.padded * geometry.padded / 64;
    const double busy = mmas + 1.25 * size_of(format) * geometry.padded * geometry.sequences_per_lane;
    return ceil_div(tiles, resident_) *
           (175 * size_of(format) + (0.4 + 0.6 * per_multiprocessor) * busy);  // blocks partly overlap
  }
  int bias_parts(int batch) const override { return tiles_of(batch, 1); }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override { run<Forward>(queue, sweep); }
  void backward(const Queue& queue, const BackwardSweep& sweep) const override {
    run<Backward>(queue, sweep);
  }

 private:
  static int tiles_of(int batch, int directions) {
    return ceil_div(batch, geometry.sequences()) * directions;
  }

  template <class Kernel>
  static LaunchShape shape_of(int tiles) {
    return {dim3(tiles), Kernel::threads, sizeof(typename Kernel::Shared)};
  }

  template <class Kernel>
  static void run(const Queue& queue, const typename Kernel::Arguments& sweep) {
    launch(queue, sweep_in_block<Kernel>,
           shape_of<Kernel>(tiles_of(sweep.rows.batch, sweep.weights.directions)), sweep);
  }

  const Card& card_;
  int resident_;
};

}  // namespace trainer::internal::cuda
