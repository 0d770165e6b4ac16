#pragma once

#include <cstddef>

#include <trainer/detail/json.hpp>
#include <trainer/loss.hpp>
#include <trainer/model_file.hpp>

namespace trainer::internal {

/// A list of each layer's type, name and options. A layer that is not built in has the type "custom".
/// With `as_sequential`, one that is derived from Sequential is described as that, which is how the
/// checkpoints of every release identify it.
detail::Json describe_layers(const Layer& container, bool as_sequential = false);
/// Adds the layers of such a list. `tensors`, the number in the file, bounds what it may ask for.
void rebuild_layers(const detail::Json& layers, Sequential& container, std::size_t tensors);
/// Adds the layer that one entry of such a list describes, or throws DataError and adds nothing.
void add_layer(const detail::Json& description, Sequential& container);
/// The loss that a name, an object like a layer's, or a list of heads describes.
std::shared_ptr<Loss> make_loss(std::string_view description, const Model& model);

/// Throws InvalidArgument for a key that starts with "trainer.", and for text that isn't UTF-8.
void check_metadata(const Metadata& given);
/// All the metadata of a model file: the caller's, and what load() rebuilds the model from. A ready task
/// asks for format 2 with the key "task.version".
Metadata model_metadata(const Model& model, const Metadata& given);

}  // namespace trainer::internal
