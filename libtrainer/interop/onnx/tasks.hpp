#pragma once

#include <string>

#include <trainer/detail/json.hpp>
#include <trainer/model.hpp>

#include "onnx/graph.hpp"

namespace trainer::onnx {

/// Makes the whole graph of a ready task: its model between the scaling that its stored `state` describes.
void add_task(Graph& graph, const Model& model, const std::string& task, const detail::Json& state);

}  // namespace trainer::onnx
