#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct ConcatRun : RunOf<Concat> {
  std::vector<int> starts{0};  ///< Of each branch among the features, and their end.

  Sequences forward(const Sequences& x) {
    const std::vector<Sequences> parts = forward_branches(pass, layer, x);
    int reversed = 0;
    for (const Sequences& part : parts) {
      starts.push_back(starts.back() + part.features());
      if (state.reversed(part) != 0) reversed = -1;
    }
    Sequences y{pass.tensor(parts[0].values.shape().with(2, starts.back())), parts[0].lengths};
    for (std::size_t i = 0; i < parts.size(); ++i)
      state.run(
          op::Map{rows_of(y), parts[i].features(), {read_of(parts[i])}, view_of(y.values).from(starts[i])});
    state.set_reversed(y, reversed);
    return y;
  }

  Tensor backward(const Tensor& dy) {
    return backward_branches(pass, layer, input.lengths, wants_dx, [&](std::size_t i) -> Tensor {
      if (!dy) return {};
      const Shape shape = dy.shape().with(2, starts[i + 1] - starts[i]);
      return map(pass, {shape, output_lengths}, {read_of({dy, output_lengths}, starts[i])}).values;
    });
  }
};

Flow concat_to_onnx(const Concat& layer, Exporter& onnx, const Flow& flow) {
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

Signal concat_to_stream(const Concat& layer, StreamPlan& plan, const Signal& x) {
  const std::vector<Signal> parts = plan.side_by_side(layer, x);
  int width = 0;
  for (const Signal& part : parts) {
    if (part.width == 0) plan.refuse(layer, "give the width of its input in StreamingOptions::fields");
    width += part.width;
  }
  Signal y = plan.new_signal(width, parts[0]), rest = y;
  for (const Signal& part : parts) {
    plan.add_stage(layer, part, {part.width}, [=](const StreamStep& step) {
      step.vector.copy_rows({step[part]}, step.streams, part.width, {step[rest]});
    });
    rest.offset += part.width;
    y.remembers = y.remembers || part.remembers;
  }
  return y;
}

}  // namespace

std::vector<Sequences> internal::forward_branches(Pass& pass, const Layer& parent, const Sequences& input) {
  require(!parent.children().empty(), "layer ", parent.path(), " has no branches");
  std::vector<Sequences> parts;
  for (const auto& branch : parent.children()) {
    const Sequences& part = parts.emplace_back(branch->forward(pass, input));
    require_features(pass, branch->path(), part, 0);
    require_shape(pass, branch->path(), "output", part.values,
                  parts[0].values.shape().with(2, part.features()));
  }
  return parts;
}

Tensor internal::backward_branches(Pass& pass, const Layer& parent, const Tensor& input_lengths,
                                   bool wants_input_gradient,
                                   const std::function<Tensor(std::size_t)>& gradient_of) {
  Sequences sum;
  for (std::size_t i = parent.children().size(); i-- > 0;) {
    Layer& branch = *parent.children()[i];
    if (wants_input_gradient || branch.learns() || pass.state().is_linked(branch)) {
      sum = add(pass, sum, {branch.backward(pass, gradient_of(i), wants_input_gradient), input_lengths});
    } else {
      pass.state().forget(branch);
    }
  }
  return sum.values;
}

Sequential& Concat::branch() { return static_cast<Sequential&>(adopt(std::make_unique<Sequential>())); }

void define_concat(Registry& registry) {
  define_layer<Concat, ConcatRun, nullptr, concat_to_onnx, concat_to_stream>(registry, "concat");
}

}  // namespace trainer
