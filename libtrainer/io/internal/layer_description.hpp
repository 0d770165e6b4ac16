#pragma once

#include <cstddef>

#include <trainer/detail/json.hpp>
#include <trainer/model_file.hpp>

namespace trainer::internal {

/// A list of each layer's type, name and options. A layer that is not built in has the type "custom".
detail::Json describe_layers(const Layer& container);
/// Adds the layers of such a list. `tensors`, the number in the file, bounds what it may ask for.
void rebuild_layers(const detail::Json& layers, Sequential& container, std::size_t tensors);

/// Throws InvalidArgument for a key that starts with "trainer.", and for text that isn't UTF-8.
void check_metadata(const Metadata& given);
/// All the metadata of a model file: the caller's, and what load() rebuilds the model from.
Metadata model_metadata(const Model& model, const Metadata& given);

}  // namespace trainer::internal
