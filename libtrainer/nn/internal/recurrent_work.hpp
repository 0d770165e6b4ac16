#pragma once

#include <array>
#include <memory>

#include <trainer/recurrent.hpp>

#include "internal/recurrent_engine.hpp"

namespace trainer::internal {

/// What a recurrent layer gets when its model is built.
struct RecurrentWork {
  RecurrentShape shape;
  std::unique_ptr<RecurrentEngine> engine;
  std::unique_ptr<RecurrentEngine> recomputing_engine;  ///< Made when it is first needed.
  std::array<RecurrentState, 2> carried;  ///< By Mode, so that validation doesn't disturb training.
};

}  // namespace trainer::internal
