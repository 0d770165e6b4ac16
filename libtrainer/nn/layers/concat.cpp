#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

struct Kept {
  std::vector<int> widths;
  Tensor input_lengths;
  Tensor output_lengths;
};

Flow to_onnx(const Concat& layer, Exporter& onnx, const Flow& flow) {
  if (layer.children().empty()) onnx.refuse(layer, "has no branches");
  std::vector<Flow> parts;
  std::vector<Value> values;
  int reversed = 0;
  for (const auto& branch : layer.children()) {
    values.push_back(onnx.features(parts.emplace_back(onnx.add(*branch, flow))));
    if (parts.back().reversed != 0) reversed = -1;
  }
  return parts[0].with(onnx.graph.concat(values, 2), reversed);
}

}  // namespace

Sequential& Concat::branch() { return static_cast<Sequential&>(adopt(std::make_unique<Sequential>())); }

Sequences Concat::forward(Pass& pass, const Sequences& input) {
  if (children().empty()) throw InvalidArgument(concat("layer ", path(), " has no branches"));
  PassState& state = pass.state();
  std::vector<Sequences> parts;
  std::vector<int> widths;
  int width = 0, reversed = 0;
  for (const auto& branch : children()) {
    const Sequences& part = parts.emplace_back(branch->forward(pass, input));
    require_features(pass, branch->path(), part, 0);
    require_shape(pass, branch->path(), "output", part.values,
                  parts[0].values.shape().with(2, part.features()));
    width += widths.emplace_back(part.features());
    if (state.reversed(part) != 0) reversed = -1;
  }
  const Sequences output{pass.tensor(parts[0].values.shape().with(2, width)), parts[0].lengths};
  View columns = view_of(output.values);
  for (const Sequences& part : parts) {
    state.kernels().map(state.arena, rows_of(output), part.features(), {read_of(part)}, columns);
    columns = columns.from(part.features());
  }
  state.set_reversed(output, reversed);
  return state.keep(*this, output, Kept{widths, input.lengths, output.lengths});
}

Tensor Concat::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto kept = pass.state().recall<Kept>(*this, output_gradient);
  const Sequences whole{output_gradient, kept.output_lengths};
  Sequences sum;
  for (int i = std::ssize(children()) - 1, first = whole.features(); i >= 0; --i) {
    Layer& branch = *children()[i];
    first -= kept.widths[i];
    if (!wants_input_gradient && !branch.learns()) {
      pass.state().forget(branch);
      continue;
    }
    const Sequences part =
        map(pass, {output_gradient.shape().with(2, kept.widths[i]), whole.lengths}, {read_of(whole, first)});
    const Sequences own{branch.backward(pass, part.values, wants_input_gradient), kept.input_lengths};
    if (own.values) sum = sum.values ? map(pass, sum, {Add{read_of(sum), read_of(own)}}) : own;
  }
  return sum.values;
}

void define_concat(Registry& registry) {
  define_layer<Concat, nullptr, to_onnx, nullptr>(registry, "concat");
}

}  // namespace trainer
