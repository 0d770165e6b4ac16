#include "onnx/recurrent.hpp"

namespace trainer::onnx {
namespace {

/// Appends the gates' blocks of rows in ONNX's order: i o f c from our i f g o, and z r h from r z n.
void append_gates(std::vector<float>& to, const Tensor& gates, bool gru) {
  const std::vector<int> order = gru ? std::vector{1, 0, 2} : std::vector{0, 3, 1, 2};
  const std::size_t block = gates.size() / order.size();
  for (const int gate : order)
    to.insert(to.end(), gates.data() + gate * block, gates.data() + (gate + 1) * block);
}

Tensor product(const Tensor& left, const Tensor& right) {
  const std::int64_t rows = left.shape()[0], inner = left.shape()[1], columns = right.shape()[1];
  Tensor result({rows, columns});
  const float *a = left.data(), *b = right.data();
  for (std::int64_t row = 0; row < rows; ++row) {
    std::vector<double> sums(columns);
    for (std::int64_t k = 0; k < inner; ++k) {
      for (std::int64_t j = 0; j < columns; ++j) sums[j] += double{a[row * inner + k]} * b[k * columns + j];
    }
    std::copy(sums.begin(), sums.end(), result.data() + row * columns);
  }
  return result;
}

}  // namespace

// ONNX's LSTM has no projection, and needs none: the recurrent product W_hh (W_hr h) is (W_hh W_hr) h, and
// the outputs of all steps are projected afterwards.
Value add_recurrent(Graph& graph, const Context& context, const Recurrent& stack, Value input,
                    const Value& lengths) {
  const RecurrentOptions& options = stack.options();
  const bool gru = dynamic_cast<const Gru*>(&stack) != nullptr;
  const std::int64_t directions = options.bidirectional ? 2 : 1, rows = (gru ? 3LL : 4LL) * options.hidden;
  std::vector<Attribute> attributes{{"hidden_size", options.hidden},
                                    {"direction", options.bidirectional ? "bidirectional" : "forward"}};
  if (gru) attributes.push_back({"linear_before_reset", 1});

  auto parameter = stack.parameters().begin();
  const auto next = [&] { return context.download((parameter++)->value); };
  for (int layer = 0; layer < options.layers; ++layer) {
    std::vector<float> weights, recurrences, biases, projections;
    for (int direction = 0; direction < directions; ++direction) {
      append_gates(weights, next(), gru);
      Tensor recurrence = next();
      append_gates(biases, next(), gru);
      append_gates(biases, next(), gru);
      if (options.projection > 0) {
        const Tensor projection = next();
        recurrence = product(recurrence, projection);
        projections.insert(projections.end(), projection.data(), projection.data() + projection.size());
      }
      append_gates(recurrences, recurrence, gru);
    }
    Value output = graph.op(  // [steps, directions, batch, hidden]
        gru ? "GRU" : "LSTM",
        {input, graph.floats(weights, {directions, rows, layer == 0 ? options.input : stack.output()}),
         graph.floats(recurrences, {directions, rows, options.hidden}),
         graph.floats(biases, {directions, 2 * rows}), lengths},
        attributes);
    if (options.projection > 0) {
      const Value matrices = graph.floats(projections, {directions, options.projection, options.hidden});
      output = graph.op("MatMul", {output, graph.op("Transpose", {matrices}, {{"perm", Integers{0, 2, 1}}})});
    }
    output = graph.op("Transpose", {output}, {{"perm", Integers{0, 2, 1, 3}}});
    input = graph.op("Reshape", {output, graph.integers({0, 0, stack.output()})});
  }
  return input;
}

}  // namespace trainer::onnx
