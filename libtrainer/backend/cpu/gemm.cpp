#include "gemm.hpp"

#include <numeric>

namespace trainer::internal::cpu {
namespace {

// A block of the left side, block_rows by block_depth, stays in the second-level cache while panels pass.
constexpr int block_rows = 96;
constexpr int block_depth = 256;
constexpr int block_columns = 1024;

}  // namespace

void compute(Machine& machine, Arena& arena, const Gemm& gemm) {
  const VectorKernels& vector = machine.vector;
  const int depth = gemm.b.depth;
  const int workers = machine.pool.threads_for(2.0 * gemm.rows.most * (depth + 16) * (gemm.columns + 16));
  const std::int64_t height = std::min<std::int64_t>(block_rows, gemm.rows.most);
  const OwnedMatrix a_blocks(arena, workers * height, std::min(depth, block_depth));
  const OwnedMatrix c_blocks(arena, workers * height, std::min(gemm.columns, block_columns));
  if (arena.planning() || gemm.rows.real == 0) return;

  const int row_blocks = divide_up(gemm.rows.real, block_rows);
  const int panels = divide_up(gemm.columns, vector.panel_width);
  const int column_blocks = std::max(divide_up(gemm.columns, block_columns),
                                     workers == 1 ? 1 : std::min(panels, divide_up(4 * workers, row_blocks)));
  machine.pool.for_each(row_blocks * column_blocks, workers, [&](int task, int worker) {
    const Interval rows =
        Interval{0, gemm.rows.real}.piece(task % row_blocks, row_blocks, vector.tile_height);
    const Interval columns =
        Interval{0, gemm.columns}.piece(task / row_blocks, column_blocks, vector.panel_width);
    const Selection<float> target = gemm.c.from(rows.first, columns.first);
    const bool scatters = target.rows != nullptr;
    const Matrix<float> a = a_blocks.from(worker * height, 0);
    const Matrix<float> c = scatters ? c_blocks.from(worker * height, 0) : target.matrix;

    Matrix<const float> addend{gemm.bias == nullptr ? nullptr : gemm.bias + columns.first, 0};
    if (gemm.add) {
      if (scatters) vector.copy_rows({target.matrix, target.rows}, rows.count, columns.count, {c});
      addend = c;
    }
    for (int k = 0; k < depth; k += block_depth, addend = c) {
      const int count = std::min(block_depth, depth - k);
      vector.copy_rows(gemm.a.from(rows.first, k), rows.count, count, {a});
      vector.multiply({rows.count, columns.count, count, a, gemm.b.from(columns.first), c, addend, k});
    }
    if (scatters) vector.copy_rows({c}, rows.count, columns.count, target);
  });
}

void compute(Machine& machine, Arena& arena, std::span<const WeightGradients> jobs) {
  const VectorKernels& vector = machine.vector;
  const WeightGradients& shape = jobs.front();
  const auto job_count = static_cast<int>(jobs.size());
  const auto parts = static_cast<int>(shape.parts.size());
  const int width = shape.inputs[0].width + shape.inputs[1].width;
  const int workers =
      machine.pool.threads_for(2.0 * shape.rows.most * job_count * parts * shape.outputs * (width + 16));
  const std::int64_t deepest = std::min<std::int64_t>(block_depth, shape.rows.most);
  const int column_blocks = divide_up(width, block_columns);
  const OwnedMatrix tiles(arena, workers, deepest * block_rows);
  const OwnedMatrix panels(arena, workers,
                           deepest * (divide_up(width, column_blocks) + 2 * vector.panel_width));
  if (arena.planning()) return;

  // A task takes a group of output blocks through all rows, so no sum is shared between threads. It packs the
  // inputs once for the group, which makes large groups cheaper. The tasks are a multiple of the threads.
  const int multiple = workers / std::gcd(workers, job_count * column_blocks);
  const int min_blocks = round_up(parts * divide_up(shape.outputs, block_rows), multiple);
  const int blocks_per_part = std::min(divide_up(min_blocks, parts), divide_up(shape.outputs, 16));
  const int blocks = parts * blocks_per_part;
  const int groups = std::min(blocks, round_up(divide_up(blocks, 12), multiple));
  machine.pool.for_each(job_count * groups * column_blocks, workers, [&](int task, int worker) {
    const WeightGradients& gradients = jobs[task % job_count];
    const Interval group = Interval{0, blocks}.piece(task / job_count % groups, groups);
    const int column_block = task / job_count / groups;
    const auto columns_of = [&](const Input& input) {
      return Interval{0, input.width}.piece(column_block, column_blocks, vector.panel_width);
    };
    const std::array columns{columns_of(gradients.inputs[0]), columns_of(gradients.inputs[1])};
    for (int row = 0; row < gradients.rows.real; row += block_depth) {
      const int depth = std::min(block_depth, gradients.rows.real - row);
      const Panels first{panels[worker], depth};
      const std::array x{first, first.from(round_up(columns[0].count, vector.panel_width))};
      for (const int i : {0, 1}) {
        if (columns[i].count == 0) continue;
        vector.pack_panels(gradients.inputs[i].x.from(row, columns[i].first), {0, depth}, columns[i].count,
                           x[i]);
      }
      for (int block = group.first; block < group.end(); ++block) {
        const OutputGradient& part = gradients.parts[block / blocks_per_part];
        const Interval outputs = Interval{0, gradients.outputs}.piece(block % blocks_per_part,
                                                                      blocks_per_part, vector.tile_height);
        std::array<float, block_rows> sums{};
        vector.pack_tiles(part.dy.from(row, outputs.first), depth, outputs.count, tiles[worker],
                          column_block == 0 ? sums.data() : nullptr);
        for (const int i : {0, 1}) {
          if (column_block == 0 && part.dbiases[i] != nullptr) {
            vector.add_rows({{sums.data()}}, 1, outputs.count, {{part.dbiases[i] + outputs.first}});
          }
          if (part.dweights[i] == nullptr) continue;
          const auto c = Matrix<float>{part.dweights[i], gradients.inputs[i].width}.from(outputs.first,
                                                                                         columns[i].first);
          vector.multiply({outputs.count, columns[i].count, depth, {tiles[worker]}, x[i], c, c, 0, true});
        }
      }
    }
  });
}

}  // namespace trainer::internal::cpu
