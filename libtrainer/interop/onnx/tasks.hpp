#pragma once

#include <trainer/detail/preprocessing.hpp>
#include <trainer/model.hpp>

#include "onnx/graph.hpp"

namespace trainer::onnx {

/// Makes the whole graph: a model between the steps that `preprocessing` states, if any.
void add_task(Graph& graph, const Model& model, const detail::Preprocessing& preprocessing);

}  // namespace trainer::onnx
