#include "internal/layer_support.hpp"

namespace trainer {

using namespace internal;

namespace {

struct Kept {
  DropoutMask mask;
  Tensor lengths;
};

OptionList options_of(Dropout::Options& options) {
  return {{"rate", &options.rate}, {"per_sequence", &options.per_sequence}};
}

constexpr auto pass_on = [](const Dropout& /*layer*/, auto& /*builder*/, const auto& input) { return input; };

}  // namespace

Tensor internal::drop(const Pass& pass, const DropoutMask& mask, const Sequences& input) {
  if (mask.rate == 0) return input.values;
  Tensor output = pass.tensor(input.values.shape());
  const int width = input.features();
  pass.state().copy({rows_of(input), width, {input.values.data(), width}, {output.data(), width}, mask});
  return output;
}

Dropout::Dropout(const Options& options) : options_(options) { require_rate("Dropout's rate", options.rate); }

Sequences Dropout::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  PassState& state = pass.state();
  const DropoutMask mask = state.mask(*this, options_.rate, options_.per_sequence);
  const Sequences output{drop(pass, mask, input), input.lengths};
  state.set_reversed(output, state.reversed(input));
  return state.keep(*this, output, Kept{mask, input.lengths});
}

Tensor Dropout::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto kept = pass.state().recall<Kept>(*this, output_gradient);
  return wants_input_gradient && output_gradient ? drop(pass, kept.mask, {output_gradient, kept.lengths})
                                                 : Tensor();
}

void define_dropout(Registry& registry) {
  define_layer<Dropout, options_of, pass_on, pass_on>(registry, "dropout");
}

}  // namespace trainer
