#pragma once

#include <array>
#include <memory>
#include <vector>

#include <trainer/recurrent.hpp>

#include "internal/recurrent_engine.hpp"

namespace trainer {

struct Recurrent::Work {
  /// What backward needs of the last training forward.
  struct Kept {
    std::unique_ptr<internal::RecurrentTape> tape;
    Sequences input;
    Tensor output;  ///< Before the last layer's dropout.
    RecurrentState initial;
    bool gave_final_state = false;
    std::vector<internal::CellWeights<const float>> weights;
    Tensor dropped_weights;  ///< The recurrent matrices after dropout, or none.
  };

  internal::RecurrentShape shape;
  std::unique_ptr<internal::RecurrentEngine> engine;
  std::array<RecurrentState, 2> carried;  ///< By Mode, so that validation doesn't disturb training.
  Kept kept;
};

}  // namespace trainer
