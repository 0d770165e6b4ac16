#include "cpu_kernels.hpp"
#include "products.hpp"

namespace trainer::internal::cpu {
namespace {

/// The rows of a grid that are not padding.
class RealRows {
 public:
  RealRows(Arena& arena, const Rows& rows)
      : count_{rows.count(), static_cast<int>(rows.count())}, table_(arena.take<std::int32_t>(rows.count())) {
    if (arena.planning() || rows.lengths == nullptr) return;
    count_.real = 0;
    for (int step = 0; step < rows.steps; ++step) {
      for (int sequence = 0; sequence < rows.batch; ++sequence) {
        if (rows.is_real(step, sequence)) table_[count_.real++] = step * rows.batch + sequence;
      }
    }
  }

  RowCount count() const { return count_; }
  template <class T>
  Selection<T> of(T* values, int width) const {
    return {{values, width}, count_.real == count_.most ? nullptr : table_.get()};
  }

 private:
  RowCount count_;
  Buffer<std::int32_t> table_;
};

/// Room for a right side [depth, columns], filled by pack(columns, panels from there) on all threads.
template <class Pack>
Buffer<float> packed_weight(Machine& machine, Arena& arena, int depth, int columns, const Pack& pack) {
  const int width = machine.vector.panel_width;
  Buffer<float> memory = arena.take<float>(std::int64_t{depth} * round_up(columns, width));
  if (arena.planning()) return memory;
  machine.for_pieces(divide_up(columns, width), 1.0 * depth * width, [&](Interval panels) {
    const int first = panels.first * width;
    pack(Interval{first, std::min(panels.count * width, columns - first)},
         Panels{memory.get(), depth}.from(first));
  });
  return memory;
}

}  // namespace

void CpuKernels::linear(Arena& arena, const LinearOperands& operands, const float* bias, float* y) {
  const int input = operands.input;
  const int output = operands.output;
  const RealRows rows(arena, operands.rows);
  const Matrix<const float> weight{operands.weight, input};
  const Buffer<float> packed =
      packed_weight(machine_, arena, input, output, [&](Interval columns, Panels to) {
        machine_.vector.pack_transposed_panels(weight.from(columns.first, 0), columns.count, to);
      });
  compute(
      machine_, arena,
      Product{
          rows.count(), output, rows.of(operands.x, input), {packed.get(), input}, rows.of(y, output), bias});
  if (!arena.planning()) clear_padding(machine_, operands.rows, output, y);
}

void CpuKernels::linear_backward(Arena& arena, const LinearOperands& operands, const float* dy, float* dx,
                                 float* dweight, float* dbias) {
  const int input = operands.input;
  const int output = operands.output;
  const RealRows rows(arena, operands.rows);
  if (dweight != nullptr) {
    const OutputGradient all{rows.of(dy, output), {dweight}, {dbias}};
    compute(machine_, arena,
            WeightGradients{rows.count(), {Input{rows.of(operands.x, input), input}}, output, {&all, 1}});
  }
  if (dx == nullptr) return;
  const Matrix<const float> weight{operands.weight, input};
  const Buffer<float> packed =
      packed_weight(machine_, arena, output, input, [&](Interval columns, Panels to) {
        machine_.vector.pack_panels({weight.from(0, columns.first)}, {0, output}, columns.count, to);
      });
  compute(machine_, arena,
          Product{rows.count(), input, rows.of(dy, output), {packed.get(), output}, rows.of(dx, input)});
  if (!arena.planning()) clear_padding(machine_, operands.rows, input, dx);
}

}  // namespace trainer::internal::cpu
