#include "internal/carried_guard.hpp"

#include "internal/model_state.hpp"

namespace trainer::internal {

CarriedGuard::CarriedGuard(ModelState& model, bool needed) {
  if (!needed || model.carried_is_guarded) return;
  for (const ModelState::Carried& carried : model.carried) model.context.copy(carried.state, carried.backup);
  model.carried_is_guarded = true;
  model_ = &model;
}

CarriedGuard::~CarriedGuard() {
  if (model_ == nullptr) return;
  try {
    for (const ModelState::Carried& carried : model_->carried)
      model_->context.copy(carried.backup, carried.state);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): the device takes no more work
  }
  keep();
}

void CarriedGuard::keep() noexcept {
  if (model_ != nullptr) model_->carried_is_guarded = false;
  model_ = nullptr;
}

}  // namespace trainer::internal
