#pragma once

#include <bit>
#include <span>

#include <trainer/loss.hpp>

#include "internal/layer_support.hpp"

namespace trainer::internal {

/// Adds L's entry, as define_layer does.
template <class L, auto options = nullptr>
void define_loss(Registry& registry, std::string_view name) {
  const auto make = [](const OptionVisitor& fill, const Model& /*model*/) -> std::shared_ptr<Loss> {
    return make_with<L, options>(fill);
  };
  registry.losses.push_back({name, &typeid(L), make});
}

/// Text that differs if any bit of them does.
inline std::string exactly(std::span<const float> numbers) {
  std::string text;
  for (const float number : numbers) text += concat(' ', std::bit_cast<std::uint32_t>(number));
  return text;
}

/// Uninitialised results for an output, with `term_steps` steps of terms.
inline LossResult new_loss_result(const Pass& pass, const Sequences& output, int term_steps) {
  require_features(pass, "output", output, 0);
  return {pass.tensor({term_steps, output.batch(), 3}),
          pass.training() && !pass.state().counting ? pass.tensor(output.values.shape()) : Tensor()};
}

inline LossOperands loss_operands(const Pass& pass, const Sequences& output, const LossResult& result) {
  return {rows_of(output),
          output.features(),
          output.values.data(),
          static_cast<LossTerm*>(result.terms.address()),
          result.gradient.data(),
          result.gradient ? pass.state().loss_scale : nullptr,
          pass.batch()["target"].lengths.data<std::int32_t>()};
}

/// The batch's field "target", which must have this type and shape.
inline const Tensor& require_target(const Pass& pass, const char* loss, DType dtype, const Shape& shape) {
  const Tensor& target = pass.batch()["target"].values;
  require(target.dtype() == dtype && target.shape() == shape, loss, " needs a target of ", name_of(dtype),
          shape, " to match the model's output, not ", name_of(target.dtype()), target.shape());
  return target;
}

}  // namespace trainer::internal
