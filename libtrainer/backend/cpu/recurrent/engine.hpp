#pragma once

#include <memory>

#include "internal/recurrent_engine.hpp"
#include "machine.hpp"

namespace trainer::internal::cpu {

/// The machine must outlive the engine and its tapes.
std::unique_ptr<RecurrentEngine> make_recurrent_engine(Machine& machine, const RecurrentShape& shape);

}  // namespace trainer::internal::cpu
