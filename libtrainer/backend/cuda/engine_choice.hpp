#pragma once

#include <memory>
#include <span>

#include "device.hpp"
#include "internal/recurrent_engine.hpp"

// What "auto" means. It is a rule over shape and card, never a timing, so that runs repeat.
namespace trainer::internal::cuda {

Precision choose_precision(const Device& device, Engine engine, Precision asked,
                           std::span<const RecurrentShape> layers);
int max_narrow_batch(const Device& device, Engine engine, Precision asked,
                     std::span<const RecurrentShape> layers);

std::unique_ptr<RecurrentEngine> make_engine(const Device& device, Engine asked, const RecurrentShape& shape,
                                             Precision precision);

}  // namespace trainer::internal::cuda
