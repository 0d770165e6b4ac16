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
        batch_(pass.batch()),
        copies_(execution == Execution::host && context_.location() == Location::device) {}

  Tensor read(const Tensor& tensor) const { return copies_ ? context_.download(tensor) : tensor; }
  Sequences read(const Sequences& sequences) const {
    return {read(sequences.values), read(sequences.lengths)};
  }
  FieldReader fields() const {
    return [this](std::string_view name) { return read(batch_[name]); };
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
  const Batch& batch_;
  bool copies_;
  std::vector<std::pair<Tensor, Tensor>> written_;
};

// Whether the user's code is to be called now.
bool is_due(Pass& pass, Execution execution, bool whole_batch) {
  if (whole_batch) pass.state().demands.whole_batch = true;
  if (execution != Execution::capturable) pass.state().demands.capturable = false;
  return !pass.planning();
}

}  // namespace

Sequences CustomLayer::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, 0);
  const int features = output_features(input.features());
  require_size("a custom layer's output_features", features);
  const std::optional<int> steps = output_steps(input.steps());
  Tensor lengths = input.lengths;
  if (steps) {
    require_size("a custom layer's output_steps", *steps);
    pass.state().demands.maps_steps = true;
    lengths = lengths_after(pass, {*steps, input.batch()});
  }
  const Tensor output = pass.tensor({steps.value_or(input.steps()), input.batch(), features});
  pass.state().zero(output);
  if (is_due(pass, execution_, needs_whole_batch())) {
    Mirror mirror(pass, execution_);
    Forward arguments{mirror.read(input),
                      mirror.write(output),
                      {},
                      pass.training(),
                      pass.stream(),
                      mirror.fields(),
                      steps ? mirror.write(lengths) : Tensor()};
    for (const Parameter& parameter : parameters())
      arguments.parameters.push_back(mirror.read(parameter.value));
    compute(arguments);
    mirror.write_back();
  }
  if (features == input.features()) pass.state().set_reversed({output}, pass.state().reversed(input));
  return pass.state().keep(*this, {output, lengths}, std::pair(input, Sequences{output, lengths}));
}

Tensor CustomLayer::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const auto [input, output] = pass.state().recall<std::pair<Sequences, Sequences>>(*this, output_gradient);
  if (!output_gradient) return {};
  const Tensor gradient = pass.tensor(input.values.shape());
  pass.state().zero(gradient);
  std::vector<Tensor> sums;
  for (const Parameter& parameter : parameters()) {
    sums.push_back(frozen() ? pass.tensor(parameter.shape) : parameter.gradient);
    if (frozen()) pass.state().zero(sums.back());
  }
  if (is_due(pass, execution_, needs_whole_batch())) {
    Mirror mirror(pass, execution_);
    Backward arguments{mirror.read(input),
                       mirror.read(output.values),
                       mirror.read(output_gradient),
                       mirror.write(gradient),
                       {},
                       {},
                       pass.stream(),
                       mirror.fields(),
                       mirror.read(output.lengths)};
    for (const Parameter& parameter : parameters())
      arguments.parameters.push_back(mirror.read(parameter.value));
    for (const Tensor& sum : sums) arguments.parameter_gradients.push_back(mirror.write(sum));
    differentiate(arguments);
    mirror.write_back();
  }
  return wants_input_gradient ? gradient : Tensor();
}

LossResult CustomLoss::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = new_loss_result(pass, output, output.steps());
  PassState& state = pass.state();
  const Sequences* target = pass.batch().find("target");
  state.zero(result.terms);
  state.zero(result.gradient);
  if (is_due(pass, execution_, needs_whole_batch())) {
    Mirror mirror(pass, execution_);
    compute({mirror.read(output),
             target != nullptr ? mirror.read(*target) : Sequences(),
             {mirror.write(result.terms), mirror.write(result.gradient)},
             pass.stream(),
             mirror.fields()});
    mirror.write_back();
  }
  // Both copies are in place: they clear the padding, and the second applies the loss scale.
  const auto scale = [&](const Tensor& values, int width, const float* factor) {
    if (values)
      state.copy({rows_of(output), width, {values.data(), width}, {values.data(), width}, {}, factor});
  };
  scale(result.terms, 3, nullptr);
  scale(result.gradient, output.features(), state.loss_scale);
  return result;
}

}  // namespace trainer
