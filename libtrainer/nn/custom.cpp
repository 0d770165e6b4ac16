#include <utility>

#include <trainer/custom.hpp>

#include "internal/loss_support.hpp"

namespace trainer {
namespace {

/// Hands tensors to a user's code where it wants them: as they are, or as host copies.
class Mirror {
 public:
  Mirror(Pass& pass, Execution execution)
      : context_(pass.state().context),
        copies_(execution == Execution::host && context_.location() == Location::device) {}

  Tensor read(const Tensor& tensor) const { return copies_ ? context_.download(tensor) : tensor; }
  Sequences read(const Sequences& sequences) const {
    return {read(sequences.values), read(sequences.lengths)};
  }
  Tensor write(const Tensor& tensor) {
    if (!copies_ || !tensor) return tensor;
    return written_.emplace_back(read(tensor), tensor).first;
  }
  void write_back() const {
    for (const auto& [copy, original] : written_) context_.copy(copy, original);
  }

 private:
  const Context& context_;
  bool copies_;
  std::vector<std::pair<Tensor, Tensor>> written_;
};

// Whether the user's code is to be called now.
bool is_due(Pass& pass, Execution execution) {
  if (execution != Execution::capturable) pass.state().demands.capturable = false;
  return !pass.planning();
}

}  // namespace

Sequences CustomLayer::forward(Pass& pass, const Sequences& input) {
  internal::require_input(pass, *this, input, 0);
  const int features = output_features(input.features());
  internal::require_size("a custom layer's output_features", features);
  const Tensor output = pass.tensor(input.values.shape().with(2, features));
  pass.state().zero(output);
  if (is_due(pass, execution_)) {
    Mirror mirror(pass, execution_);
    Forward arguments{mirror.read(input), mirror.write(output), {}, pass.training(), pass.stream()};
    for (const Parameter& parameter : parameters())
      arguments.parameters.push_back(mirror.read(parameter.value));
    compute(arguments);
    mirror.write_back();
  }
  if (features == input.features()) pass.state().set_reversed({output}, pass.state().reversed(input));
  return pass.state().keep(*this, {output, input.lengths}, std::pair(input, output));
}

Tensor CustomLayer::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto [input, output] = pass.state().recall<std::pair<Sequences, Tensor>>(*this, output_gradient);
  const Tensor gradient = pass.tensor(input.values.shape());
  pass.state().zero(gradient);
  std::vector<Tensor> sums;
  for (const Parameter& parameter : parameters()) {
    sums.push_back(frozen() ? pass.tensor(parameter.shape) : parameter.gradient);
    if (frozen()) pass.state().zero(sums.back());
  }
  if (is_due(pass, execution_)) {
    Mirror mirror(pass, execution_);
    Backward arguments{
        mirror.read(input), mirror.read(output), mirror.read(output_gradient), mirror.write(gradient), {}, {},
        pass.stream()};
    for (const Parameter& parameter : parameters())
      arguments.parameters.push_back(mirror.read(parameter.value));
    for (const Tensor& sum : sums) arguments.parameter_gradients.push_back(mirror.write(sum));
    differentiate(arguments);
    mirror.write_back();
  }
  return wants_input_gradient ? gradient : Tensor();
}

LossResult CustomLoss::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = internal::new_loss_result(pass, output, output.steps());
  internal::PassState& state = pass.state();
  const Sequences& target = pass.batch()["target"];
  state.zero(result.terms);
  state.zero(result.gradient);
  if (is_due(pass, execution_)) {
    Mirror mirror(pass, execution_);
    compute({mirror.read(output),
             mirror.read(target),
             {mirror.write(result.terms), mirror.write(result.gradient)},
             pass.stream()});
    mirror.write_back();
  }
  // Both copies are in place: they clear the padding, and the second applies the loss scale.
  const internal::Rows rows = internal::rows_of(output);
  state.kernels().copy_columns(state.arena, rows, 3, {result.terms.data(), 3}, {result.terms.data(), 3},
                               false, nullptr);
  if (const int width = output.features(); result.gradient) {
    state.kernels().copy_columns(state.arena, rows, width, {result.gradient.data(), width},
                                 {result.gradient.data(), width}, false, state.loss_scale);
  }
  return result;
}

}  // namespace trainer
