#include "internal/packed_cell.hpp"

namespace trainer::internal::cpu {

std::int64_t PackedCell::size(const CellLayout& layout) {
  const std::int64_t projection = layout.projects ? std::int64_t{layout.hidden} * layout.padded_state : 0;
  return round_up((std::int64_t{layout.input} + layout.state) * layout.weighted_columns() +
                      layout.all_columns() + projection,
                  16);
}

PackedCell::PackedCell(const VectorKernels& vector, const CellLayout& layout, float* memory)
    : vector_(vector),
      layout_(layout),
      input_{memory, layout.input},
      recurrent_{input_.from(layout.weighted_columns()).data, layout.state},
      bias_(recurrent_.from(layout.weighted_columns()).data),
      projection_{bias_ + layout.all_columns(), layout.hidden} {}

void PackedCell::pack(const CellWeights<const float>& weights, int part) const {
  const int hidden = layout_.hidden;
  const auto pack_gate = [&](const float* matrix, int gate, Panels to) {
    vector_.pack_transposed_panels(Matrix<const float>{matrix, to.depth}.from(gate * hidden, 0), hidden, to);
  };
  if (part < layout_.gates) return pack_gate(weights.input, part, input_.from(layout_.input_column(part)));
  if (const int gate = part - layout_.gates; gate < layout_.gates) {
    return pack_gate(weights.recurrent, gate, recurrent_.from(gate * layout_.padded_hidden));
  }
  std::fill_n(bias_, layout_.all_columns(), 0.0F);
  for (int gate = 0; gate < layout_.gates; ++gate) {
    vector_.add_rows({{weights.input_bias + gate * hidden}}, 1, hidden,
                     {{bias_ + layout_.input_column(gate)}});
    vector_.add_rows({{weights.recurrent_bias + gate * hidden}}, 1, hidden,
                     {{bias_ + layout_.recurrent_column(gate)}});
  }
  if (layout_.projects)
    vector_.pack_transposed_panels({weights.projection, hidden}, layout_.state, projection_);
}

void PackedCell::step(Matrix<const float> x, Matrix<const float> h, const CellBlock& block,
                      Interval units) const {
  // So few units at a time that their sums are still in the cache for the gate functions.
  constexpr int max_units = 128;
  const Matrix<const float> bias{bias_, 0};
  const int shift = layout_.recurrent_column(0);
  const int weighted = layout_.weighted_columns();
  for (int first = units.first; first < units.end(); first += max_units) {
    const int count = std::min(max_units, units.end() - first);
    // If these are all the units, neighbouring slots make one GEMM.
    const auto for_slots = [&](int from, int to, const auto& multiply) {
      if (count == layout_.padded_hidden && from < to) return multiply(from, to - from);
      for (int slot = from; slot < to; slot += layout_.padded_hidden) multiply(slot + first, count);
    };
    const auto add_state = [&](Matrix<const float> addend) {
      return [&, addend](int column, int columns) {
        vector_.multiply({block.rows, columns, layout_.state, h, recurrent_.from(column - shift),
                          block.gates.from(0, column), addend.from(0, column)});
      };
    };
    for_slots(0, x.data == nullptr ? 0 : weighted, [&](int column, int columns) {
      vector_.multiply({block.rows, columns, layout_.input, x, input_.from(column),
                        block.gates.from(0, column), bias.from(0, column)});
    });
    for_slots(shift, weighted, add_state(block.gates));
    for_slots(weighted, layout_.all_columns(), add_state(bias));
    vector_.of(layout_.cell).forward(units_of(block, {first, count}));
  }
}

void PackedCell::project(int rows, Matrix<const float> output, Matrix<float> h, Interval columns) const {
  vector_.multiply({rows, columns.count, layout_.hidden, output, projection_.from(columns.first),
                    h.from(0, columns.first)});
}

}  // namespace trainer::internal::cpu
