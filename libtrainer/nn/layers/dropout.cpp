#include "internal/layer_support.hpp"

namespace trainer {
namespace {

struct DropoutRun : RunOf<Dropout> {
  DropoutMask mask;

  Sequences forward(const Sequences& x) {
    require_input(pass, layer, x, 0);
    mask = state.mask(layer, layer.options().rate, layer.options().per_sequence);
    Sequences y{drop(pass, mask, x), x.lengths};
    state.set_reversed(y, state.reversed(x));
    return y;
  }

  Tensor backward(const Tensor& dy) { return drop(pass, mask, {dy, input.lengths}); }
};

OptionList dropout_options(Dropout::Options& options) {
  return {{"rate", &options.rate}, {"per_sequence", &options.per_sequence}};
}

constexpr auto pass_on = [](const Dropout& /*layer*/, auto& /*builder*/, const auto& input) { return input; };

}  // namespace

Dropout::Dropout(const Options& options) : LayerWith(options) {
  require_rate("Dropout's rate", options.rate);
}

void define_dropout(Registry& registry) {
  define_layer<Dropout, DropoutRun, dropout_options, pass_on, pass_on>(registry, "dropout");
}

}  // namespace trainer
