#pragma once

#include <trainer/recurrent.hpp>

#include "onnx/graph.hpp"

namespace trainer::onnx {

/// Adds an LSTM or GRU operator for each layer of the stack: float [steps, batch, input] and int32 [batch] to
/// float [steps, batch, stack.output()].
Value add_recurrent(Graph& graph, const Context& context, const Recurrent& stack, Value input,
                    const Value& lengths);

}  // namespace trainer::onnx
