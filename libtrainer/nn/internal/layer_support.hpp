#pragma once

// All that the file of a built-in layer needs.
#include <trainer/layers.hpp>

#include "internal/elementwise.hpp"
#include "internal/pass_state.hpp"
#include "internal/registry.hpp"
#include "internal/row_functions.hpp"
#include "internal/stream_plan.hpp"
#include "onnx/layers.hpp"

namespace trainer::internal {

using onnx::Exporter;
using onnx::Flow;
using onnx::Value;

/// Those sequences' shape and lengths, without holding on to their memory.
struct Extents {
  Extents(const Sequences& of) : shape(of.values.shape()), lengths(of.lengths) {}
  Extents(const Shape& given, Tensor own) : shape(given), lengths(std::move(own)) {}

  Shape shape;
  Tensor lengths;
};

/// One run of a layer L in a pass. The layer's file derives from it, and adds `forward(x)`, which gives the
/// output, `backward(dy)`, which gives the input's gradient, and as members whatever else backward needs.
/// Backward is called only if it has work, so dy is "none" only for a layer that is linked to a named value.
template <class L>
struct RunOf {
  const L& layer;
  Pass pass;
  PassState& state;
  Extents input;
  Tensor output_lengths{};
  bool wants_dx = false;

  float* weights(int index) const { return layer.parameters()[index].value.data(); }
  /// Null if the layer is frozen.
  float* gradient(int index) const {
    return layer.frozen() ? nullptr : layer.parameters()[index].gradient.data();
  }
};

/// A layer or loss with the options that `fill` sets.
template <class L, auto options>
std::unique_ptr<L> make_with(const OptionVisitor& fill) {
  if constexpr (std::is_null_pointer_v<decltype(options)>) {
    fill({});
    return std::make_unique<L>();
  } else {
    typename L::Options chosen;
    fill(options(chosen));
    return std::make_unique<L>(std::move(chosen));
  }
}

/// Adds L's entry. `Run` is void for a layer that overrides forward and backward. `options` lists the members
/// of an L::Options, and is null if there is none. A layer whose `to_stream` is null can't run a step at a
/// time.
template <class L, class Run, auto options, auto to_onnx, auto to_stream>
void define_layer(Registry& registry, std::string_view name) {
  LayerType& entry = registry.layers.emplace_back(LayerType{
      name, &typeid(L), std::derived_from<L, Sequential> || requires(L& layer) { layer.branch(); }});
  entry.make = [](const OptionVisitor& fill) -> std::unique_ptr<Layer> {
    return make_with<L, options>(fill);
  };
  entry.show_options = []([[maybe_unused]] const Layer& layer, [[maybe_unused]] const OptionVisitor& read) {
    if constexpr (!std::is_null_pointer_v<decltype(options)>) {
      typename L::Options copy = static_cast<const L&>(layer).options();
      read(options(copy));
    }
  };
  if constexpr (!std::is_void_v<Run>) {
    entry.forward = [](const Layer& layer, Pass& pass, const Sequences& x) {
      Run run{{static_cast<const L&>(layer), pass, pass.state(), x}};
      const Sequences y = run.forward(x);
      run.output_lengths = y.lengths;
      return pass.state().keep(layer, y, std::move(run));
    };
    entry.backward = [](const Layer& layer, Pass& pass, const Tensor& dy, bool wants_dx) {
      Run run = pass.state().recall<Run>(layer, dy);
      run.wants_dx = wants_dx;
      if (pass.state().is_linked(layer) || (dy && (wants_dx || layer.learns()))) {
        const Tensor dx = run.backward(dy);
        return wants_dx ? dx : Tensor();
      }
      for (const auto& child : layer.children()) pass.state().forget(*child);
      return Tensor();
    };
  }
  // NOLINTNEXTLINE(performance-unnecessary-value-param): most forms take it over
  entry.to_onnx = [](const Layer& layer, Exporter& exporter, Flow input) -> Flow {
    return to_onnx(static_cast<const L&>(layer), exporter, std::move(input));
  };
  if constexpr (!std::is_null_pointer_v<decltype(to_stream)>) {
    entry.to_stream = [](const Layer& layer, StreamPlan& plan, Signal input) -> Signal {
      return to_stream(static_cast<const L&>(layer), plan, input);
    };
  }
}

inline View view_of(const Tensor& values) {
  return {values.data(), values.shape()[1] * values.shape()[2], values.shape()[2]};
}
/// Their features from `first` on.
inline Read read_of(const Sequences& sequences, int first = 0) {
  return {view_of(sequences.values).from(first), rows_of(sequences)};
}

/// New sequences with the function's values, and zeros in the padding.
inline Sequences map(const Pass& pass, const Extents& extents, const ElementFunction& function) {
  const Sequences y{pass.tensor(extents.shape), extents.lengths};
  pass.state().run(op::Map{rows_of(y), y.features(), function, view_of(y.values)});
  return y;
}

/// A copy with zeros in the padding. "None" stays none.
inline Tensor cleared(const Pass& pass, const Sequences& x) {
  return x.values ? map(pass, x, {read_of(x)}).values : Tensor();
}

inline void for_rows(const Pass& pass, const Rows& rows, int width, const RowFunction& function) {
  pass.state().run(op::ForRows{rows, width, function});
}

/// [1, batch, width]: each sequence's sum, or mean, over its real steps.
inline Tensor sum_steps(const Pass& pass, const Rows& rows, int width, const Summand& summand,
                        bool mean = false) {
  Tensor y = pass.tensor({1, rows.batch, width});
  pass.state().run(op::SumSteps{rows, width, summand, mean, y.data()});
  return y;
}

/// The sum of two values of one shape, with the left one's lengths. "None" stands for zeros.
inline Sequences add(const Pass& pass, const Sequences& left, const Sequences& right) {
  if (!left.values || !right.values) return left.values ? left : right;
  return map(pass, left, {Add{read_of(left), read_of(right)}});
}

/// Adds the sum of a summand over all real rows to a parameter's gradient, sequence by sequence.
inline void add_to_gradient(const Pass& pass, const Rows& rows, const Summand& summand,
                            const Parameter& parameter) {
  const auto width = static_cast<int>(parameter.shape.elements());
  const Sequences each{sum_steps(pass, rows, width, summand).reshaped({rows.batch, 1, width})};
  const Sequences all{sum_steps(pass, rows_of(each), width, {read_of(each)})};
  const Sequences gradient{parameter.gradient.reshaped({1, 1, width})};
  pass.state().run(op::Map{{1, 1}, width, {Add{read_of(gradient), read_of(all)}}, view_of(gradient.values)});
}

/// For x times the layer's first parameter.
inline LinearOperands linear_operands(const Pass& pass, const Layer& layer, const Sequences& x) {
  const Tensor& weight = layer.parameters()[0].value;
  return {rows_of(x),      x.features(), static_cast<int>(weight.shape()[0]), pass.state().precision.usual,
          x.values.data(), weight.data()};
}

/// int32 [batch]: the lengths after a convolution; by default the same, spelt out.
inline Tensor lengths_after(const Pass& pass, const Rows& rows, const Taps& taps = {}) {
  Tensor lengths = pass.tensor({rows.batch}, DType::int32);
  for_rows(pass, {1, rows.batch}, 1, {OutputLengths{rows, taps, lengths.data<std::int32_t>()}});
  return lengths;
}

/// A copy times the mask, with each sequence turned round if `reversed`. It is its own backward pass.
inline Tensor copy_of(const Pass& pass, const Sequences& x, const DropoutMask& mask, bool reversed = false) {
  Tensor y = pass.tensor(x.values.shape());
  const int width = x.features();
  pass.state().copy(
      {rows_of(x), width, {x.values.data(), width}, {y.data(), width}, mask, nullptr, reversed});
  return y;
}

inline Tensor drop(const Pass& pass, const DropoutMask& mask, const Sequences& x) {
  return mask.rate == 0 ? x.values : copy_of(pass, x, mask);
}

/// A layer's children one after another, as in a Sequential.
Sequences forward_in_turn(Pass& pass, const Layer& parent, Sequences values);
Tensor backward_in_turn(Pass& pass, const Layer& parent, Tensor gradient, bool wants_input_gradient);
/// Its children side by side, on one input. Their results have the same steps.
std::vector<Sequences> forward_branches(Pass& pass, const Layer& parent, const Sequences& input);
/// The sum of their input gradients, where child i gets gradient_of(i).
Tensor backward_branches(Pass& pass, const Layer& parent, const Tensor& input_lengths,
                         bool wants_input_gradient, const std::function<Tensor(std::size_t)>& gradient_of);

/// What `reversed` becomes where two values are added. A value with no reversed features goes with any.
constexpr int reversed_in_sum(int left, int right) {
  return left == 0 ? right : right == 0 || right == left ? left : -1;
}

}  // namespace trainer::internal

namespace trainer {
using namespace internal;  // a layer's public class is defined with these
}
