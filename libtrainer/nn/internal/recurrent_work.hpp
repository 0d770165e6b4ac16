#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <trainer/recurrent.hpp>

#include "internal/recurrent_engine.hpp"
#include "internal/registry.hpp"

namespace trainer::internal {

/// What a recurrent layer gets when its model is built.
struct RecurrentWork {
  RecurrentShape shape;
  std::array<std::string, 3> names;  ///< What the views in its options point to.
  /// By precision, and by whether it recomputes. All but the usual one are made when they are first needed.
  std::map<std::pair<Precision, bool>, std::unique_ptr<RecurrentEngine>> engines;
  std::array<RecurrentState, 2> carried;  ///< By Mode, so that validation doesn't disturb training.
};

/// Throws InvalidArgument unless the sizes are within the limits, and suit the cell.
void check_stack(const RecurrentShape& shape);

onnx::Flow recurrent_to_onnx(const Recurrent& stack, onnx::Exporter& onnx, onnx::Flow flow);
Signal recurrent_to_stream(const Recurrent& stack, StreamPlan& plan, Signal x);

}  // namespace trainer::internal
