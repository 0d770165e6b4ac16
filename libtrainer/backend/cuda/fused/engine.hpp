#pragma once

#include <memory>
#include <string>

#include "device.hpp"
#include "internal/recurrent_engine.hpp"

namespace trainer::internal::cuda {

/// Why our own kernels can't run this stack on this card; empty if they can.
std::string fused_engine_refusal(const Device& device, const RecurrentShape& shape, Precision precision);

/// For a stack that is not refused.
std::unique_ptr<RecurrentEngine> make_fused_engine(const Device& device, const RecurrentShape& shape,
                                                   Precision precision);

}  // namespace trainer::internal::cuda
