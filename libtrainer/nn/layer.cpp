#include <algorithm>
#include <utility>

#include <trainer/detail/messages.hpp>
#include <trainer/layer.hpp>

#include "internal/model_state.hpp"
#include "internal/registry.hpp"

namespace trainer {
namespace {

void refuse_if_built(const internal::ModelState* model, const char* change) {
  require(model == nullptr, "can't ", change, " after the model's first use");
}

}  // namespace

Layer& Layer::set_name(std::string name) {
  refuse_if_built(model_, "rename a layer");
  name_ = std::move(name);
  return *this;
}

Layer& Layer::set_frozen(bool frozen) {
  if (model_ != nullptr && frozen != frozen_) ++model_->revision;
  frozen_ = frozen;
  for (const auto& child : children_) child->set_frozen(frozen);
  return *this;
}

const Parameter& Layer::declare(std::string name, const Shape& shape, Init init) {
  refuse_if_built(model_, "declare a parameter");
  require(shape.rank() != 0 && shape.elements() != 0, "the parameter ", name, " has the empty shape ", shape);
  parameters_.push_back({std::move(name), shape, init});
  return parameters_.back();
}

Layer& Layer::adopt(std::unique_ptr<Layer> child) {
  refuse_if_built(model_, "add a layer");
  if (frozen_) child->set_frozen(true);
  return *children_.emplace_back(std::move(child));
}

bool Layer::learns() const {
  return (!frozen_ && !parameters_.empty()) ||
         std::ranges::any_of(children_, [](const auto& child) { return child->learns(); });
}

internal::ModelState& Layer::model() const {
  require(model_ != nullptr, "a layer runs only within the Model that it was added to");
  return *model_;
}

Sequences detail::BuiltInLayer::forward(Pass& pass, const Sequences& input) {
  model();
  return internal::Registry::get().find(*this)->forward(*this, pass, input);
}

Tensor detail::BuiltInLayer::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  return internal::Registry::get().find(*this)->backward(*this, pass, output_gradient, wants_input_gradient);
}

}  // namespace trainer
