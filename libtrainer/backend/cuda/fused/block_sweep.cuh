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
// Forward multiplies a narrow input as well; see block_input.cuh.
//
// Most steps have nothing optional to do. Those run in an inner loop with no branch, where the compiler
// spreads the loads and stores between the MMAs.
#pragma once

#include <type_traits>

#include "fused/backward_cells.cuh"
#include "fused/block_input.cuh"
#include "fused/forward_cells.cuh"

namespace trainer::internal::cuda {

/// Makes something for each of a lane's sequences.
template <int count, class Make>
__device__ auto make_each(Make make) {
  if constexpr (count == 1) {
    return std::array{make(0)};
  } else {
    return std::array{make(0), make(1)};
  }
}

template <Format format, BlockGeometry shape, bool multiplies_input = false>
struct BlockForward {
  using Arguments = ForwardSweep;
  static constexpr SweepPass pass = SweepPass::forward;
  static constexpr BlockGeometry geometry = shape;
  static constexpr int padded = geometry.padded;
  static constexpr int per_lane = geometry.sequences_per_lane;
  static constexpr int threads = geometry.mma_threads();
  using Cells =
      ForwardCells<format, 2, multiplies_input ? 0 : geometry.prefetch_depth, threads, !multiplies_input>;
  using Operand = BlockOperand<shape, padded>;
  using Input = std::conditional_t<multiplies_input, BlockInput<format, shape>, NoBlockInput>;
  struct Shared {
    typename Operand::Storage h;
    typename Input::Storage input;
    typename Cells::Storage inputs[per_lane];
  };

  static __device__ void run(const ForwardSweep& sweep, const Tile& tile, Shared& shared) {
    const Fragments<padded / 4, padded / 4, threads> weights(sweep, tile.direction, nullptr);
    const Operand h(shared.h, false);
    const Track first{0, tile.direction, static_cast<int>(threadIdx.x / 4 * 2)};
    const auto scale = scale_for_h<format>(sweep, tile);
    const float4 upper = scale.up(first.biases(sweep)), lower = scale.up(first.beside(1).biases(sweep));
    Input input(sweep, tile, shared.input);
    auto cells = make_each<per_lane>([&](int i) {
      return Cells(sweep, tile.track(threadIdx.x % 4 * per_lane + i, first.unit), scale, shared.inputs[i],
                   ptx::keep_in_register(threadIdx.x));
    });
#pragma unroll
    for (int i = 0; i < per_lane; ++i) h.own(0, i) = cells[i].first_h();

    const int steps = tile.steps();
    const int length = tile.track(threadIdx.x % 8, 0).length;  // each warp knows all
    with_cell<FastMath>(sweep.weights.cell, [&](auto cell) {
      const auto take_step = [&](int step, bool may_be_special) {
        input.await_next();
        __syncthreads();
        Vector<Words<2>, 2> b[padded / 32];
#pragma unroll
        for (int k = 0; k < padded / 32; ++k) b[k] = h.read(step, k);
        const auto inputs = make_each<per_lane>([&](int i) { return cells[i].take_inputs(step); });
        // The sums start from the input's product, and then get the biases last; or else from the biases.
        SlotSums sums = input.sums();
        if constexpr (!multiplies_input) {
#pragma unroll
          for (int i = 0; i < slots; ++i)
            sums[i] = {pick(upper, i), pick(upper, i), pick(lower, i), pick(lower, i)};
        }
        // Two slots at a time, so that the first two are squashed while the others are multiplied.
#pragma unroll
        for (int i = 0; i < slots * padded / 16; ++i) {
          const int slot = i / (padded / 8) * 2 + i % 2, k = i % (padded / 8) / 2;
          ptx::mma<operand_format(format)>(sums[slot], weights[slots * k + slot], b[k / 2][k % 2]);
        }
#pragma unroll
        for (int i = 0; i < per_lane; ++i) cells[i].begin(cell, step, inputs[i]);
        Cells::commit_loads();
        if (per_lane == 1) input.look_ahead(step);
#pragma unroll
        for (int i = 0; i < per_lane; ++i) {
          const auto slots_at = [&](int at) {
            const float4 sum{pick(sums[0], at), pick(sums[1], at), pick(sums[2], at), pick(sums[3], at)};
            return multiplies_input ? sum + (at < 2 ? upper : lower) : sum;
          };
          h.own(step + 1, i) = cells[i].passed_on(cells[i].advance(cell, {slots_at(i), slots_at(i + 2)}));
        }
#pragma unroll
        for (int i = 0; i < per_lane; ++i) cells[i].settle(step, may_be_special);
        if (per_lane == 2) input.look_ahead(step);  // any earlier, it would run out of registers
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
    for (int i = 0; i < per_lane; ++i) gradients.own(steps, i) = {};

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
          gradients.own(step, i) = cells[i].operand(0, scales[i]);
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
  /// x would need scales in tf32, and Turing has no cp.async.
  static constexpr bool can_multiply_input = format != Format::fp32 && geometry.prefetch_depth > 0;
  using WithInput = BlockForward<format, geometry, can_multiply_input>;

 public:
  explicit BlockSweeper(const Card& card)
      : card_(card),
        resident_(std::min(resident<Forward>(), resident<Backward>())),
        max_input_(can_multiply_input && resident<WithInput>() > 0 ? geometry.max_input() : 0) {}
  bool fits() const { return resident_ > 0; }

  int max_input() const override { return max_input_; }
  double cycles_per_step(SweepPass /*pass*/, int batch, int copies) const override {
    const int tiles = tiles_of(batch, copies);
    const int per_multiprocessor = ceil_div(std::min(tiles, resident_), card_.multiprocessors);
    const double mmas = card_.cycles_per_mma * geometry.padded * geometry.padded / 64;
    const double busy = mmas + 1.25 * size_of(format) * geometry.padded * geometry.sequences_per_lane;
    return ceil_div(tiles, resident_) *
           (175 * size_of(format) + (0.4 + 0.6 * per_multiprocessor) * busy);  // blocks partly overlap
  }
  int bias_parts(int batch) const override { return tiles_of(batch, 1); }
  void forward(const Queue& queue, const ForwardSweep& sweep) const override {
    (sweep.x.data != nullptr ? run<WithInput> : run<Forward>)(queue, sweep);
  }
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
  int resident() const {
    return count_resident(card_, sweep_in_block<Kernel>, shape_of<Kernel>(1));
  }

  template <class Kernel>
  static void run(const Queue& queue, const typename Kernel::Arguments& sweep) {
    launch(queue, sweep_in_block<Kernel>,
           shape_of<Kernel>(tiles_of(sweep.rows.batch, sweep.weights.directions)), sweep);
  }

  const Card& card_;
  int resident_;
  int max_input_;
};

}  // namespace trainer::internal::cuda
