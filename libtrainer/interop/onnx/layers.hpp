#pragma once

#include <map>
#include <string>

#include <trainer/model.hpp>

#include "onnx/graph.hpp"

namespace trainer::onnx {

/// Fields of the batch that the graph computes itself. Their sequences are full unless they have `lengths`.
struct Field {
  Value values;
  Value lengths;
};
using Fields = std::map<std::string, Field>;

/// Adds a built model's layers and returns its output, with zeros in the padding. Any field that it reads and
/// that is not `given` becomes an input of the graph.
Value add_layers(Graph& graph, const Model& model, const Fields& given = {});

/// The graph's input for the lengths of a field: "lengths" for "input", and else as "title_lengths".
Value lengths_input(Graph& graph, const std::string& field);

}  // namespace trainer::onnx
