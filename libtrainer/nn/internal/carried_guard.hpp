#pragma once

#include "internal/model_state.hpp"

namespace trainer::internal {

/// Puts a model's carried states back as it found them, unless told to keep what has run since. Within
/// another guard it does nothing.
class CarriedGuard {
 public:
  explicit CarriedGuard(ModelState& model, bool needed = true) {
    if (!needed || model.carried_is_guarded) return;
    for (const ModelState::Carried& carried : model.carried)
      model.context.copy(carried.state, carried.backup);
    model.carried_is_guarded = true;
    model_ = &model;
  }

  CarriedGuard(const CarriedGuard&) = delete;
  CarriedGuard& operator=(const CarriedGuard&) = delete;
  ~CarriedGuard() {
    if (model_ == nullptr) return;
    try {
      for (const ModelState::Carried& carried : model_->carried)
        model_->context.copy(carried.backup, carried.state);
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): the device takes no more work
    }
    keep();
  }

  void keep() noexcept {
    if (model_ != nullptr) model_->carried_is_guarded = false;
    model_ = nullptr;
  }

 private:
  ModelState* model_ = nullptr;  // null if there is nothing to put back
};

}  // namespace trainer::internal
