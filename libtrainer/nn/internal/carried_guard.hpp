#pragma once

namespace trainer::internal {

class ModelState;

/// Puts a model's carried states back as it found them, unless told to keep what has run since. Within
/// another guard it does nothing.
class CarriedGuard {
 public:
  explicit CarriedGuard(ModelState& model, bool needed = true);
  CarriedGuard(const CarriedGuard&) = delete;
  CarriedGuard& operator=(const CarriedGuard&) = delete;
  ~CarriedGuard();

  void keep() noexcept;

 private:
  ModelState* model_ = nullptr;  // null if there is nothing to put back
};

}  // namespace trainer::internal
