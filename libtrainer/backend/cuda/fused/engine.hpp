#pragma once

#include <memory>
#include <string>

#include "device.hpp"
#include "fused/tape.hpp"
#include "internal/recurrent_engine.hpp"

namespace trainer::internal::cuda {

/// Runs a stack on our own kernels, between cuBLASLt's GEMMs.
class FusedEngine final : public RecurrentEngine {
 public:
  /// Why it can't run this stack on this card; empty if it can.
  static std::string refusal(const Card& card, const RecurrentShape& shape, Precision precision);

  /// For a stack that is not refused.
  FusedEngine(const Device& device, const RecurrentShape& shape, Precision precision);

  std::string_view name() const override { return "fused"; }
  int max_batch(int steps) const override;
  bool takes(Precision type) const override;
  std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) override;

  /// An estimate for one step of one layer's recurrence, forward or backward.
  double cycles_per_step(int batch) const;

 private:
  /// The kernels and the wavefront with the lowest estimate.
  FusedPlan plan(const Rows& rows) const;

  const Device& device_;
  RecurrentShape shape_;
  Precision precision_;
  Sweepers sweepers_;
};

}  // namespace trainer::internal::cuda
