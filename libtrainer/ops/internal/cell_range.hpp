#pragma once

#include "internal/recurrent_engine.hpp"

namespace trainer::internal {

/// Null stays null.
template <class T>
T* offset(T* values, std::int64_t count) {
  return values != nullptr ? values + count : nullptr;
}

/// Consecutive cells of a stack, each a direction of a layer, for code that runs a pass in parts.
struct CellRange {
  const RecurrentShape& shape;
  int batch;
  int first;
  int count;

  /// Their share of the stack's pass, with their own input and output.
  RecurrentForward part_of(const RecurrentForward& pass, const float* x, float* y) const {
    return {pass.rows,
            pass.weights.subspan(first, count),
            x,
            h(pass.h_0),
            c(pass.c_0),
            y,
            h(pass.h_n),
            c(pass.c_n),
            pass.dropout,
            pass.training,
            pass.resets};
  }
  /// It has no layer_done.
  RecurrentBackward part_of(const RecurrentBackward& pass, const float* dy, float* dx) const {
    return {pass.gradients.empty() ? pass.gradients : pass.gradients.subspan(first, count),
            dy,
            h(pass.dh_n),
            c(pass.dc_n),
            dx,
            h(pass.dh_0),
            c(pass.dc_0)};
  }

  template <class T>
  T* h(T* states) const {
    return offset(states, std::int64_t{first} * batch * shape.state());
  }
  template <class T>
  T* c(T* states) const {
    return shape.has_cell_state() ? offset(states, std::int64_t{first} * batch * shape.hidden) : nullptr;
  }
};

}  // namespace trainer::internal
