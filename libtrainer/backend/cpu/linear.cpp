#include "real_rows.hpp"

namespace trainer::internal::cpu {
namespace {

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

template <>
void execute(Machine& machine, Arena& arena, const op::Linear& operation) {
  const auto& [operands, bias, y] = operation;
  const int input = operands.input;
  const int output = operands.output;
  const RealRows rows(arena, operands.rows);
  const Matrix<const float> weight{operands.weight, input};
  const Buffer<float> packed = packed_weight(machine, arena, input, output, [&](Interval columns, Panels to) {
    machine.vector.pack_transposed_panels(weight.from(columns.first, 0), columns.count, to);
  });
  compute(
      machine, arena,
      Gemm{
          rows.count(), output, rows.of(operands.x, input), {packed.get(), input}, rows.of(y, output), bias});
  if (!arena.planning()) clear_padding(machine, operands.rows, output, y);
}

template <>
void execute(Machine& machine, Arena& arena, const op::LinearBackward& operation) {
  const auto& [operands, dy, dx, dweight, dbias] = operation;
  const int input = operands.input;
  const int output = operands.output;
  const RealRows rows(arena, operands.rows);
  if (dweight != nullptr) {
    const OutputGradient all{rows.of(dy, output), {dweight}, {dbias}};
    compute(machine, arena,
            std::array{WeightGradients{
                rows.count(), {Input{rows.of(operands.x, input), input}}, output, {&all, 1}}});
  }
  if (dx == nullptr) return;
  const Matrix<const float> weight{operands.weight, input};
  const Buffer<float> packed = packed_weight(machine, arena, output, input, [&](Interval columns, Panels to) {
    machine.vector.pack_panels({weight.from(0, columns.first)}, {0, output}, columns.count, to);
  });
  compute(machine, arena,
          Gemm{rows.count(), input, rows.of(dy, output), {packed.get(), output}, rows.of(dx, input)});
  if (!arena.planning()) clear_padding(machine, operands.rows, input, dx);
}

}  // namespace trainer::internal::cpu
