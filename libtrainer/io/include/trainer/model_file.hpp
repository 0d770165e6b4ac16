#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include <trainer/model.hpp>

namespace trainer {

/// UTF-8 text stored beside the weights. Keys that start with "trainer." are the library's.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// Writes the weights and a description of the layers as a safetensors file with a checksum. The file is
/// replaced as a whole or not at all, and is on the disk on return. Throws InvalidArgument, and writes
/// nothing, if a weight is infinite or NaN.
TRAINER_API void save(const Model& model, const std::filesystem::path& path, const Metadata& metadata = {});

/// Rebuilds a model of built-in layers. Throws DataError if the file is damaged or has a custom layer.
TRAINER_API Model load(const Context& context, const std::filesystem::path& path);

/// Fills each parameter of a model that the caller has put together from the tensor named `prefix` + its
/// name. The file may be a PyTorch state_dict in any floating-point type, and may hold other tensors too.
/// If one is missing, has another shape or is not finite, throws DataError and changes nothing.
TRAINER_API void load_weights(const Model& model, const std::filesystem::path& path,
                              std::string_view prefix = {});

/// What save() was given, or the metadata of a foreign file.
TRAINER_API Metadata load_metadata(const std::filesystem::path& path);

/// The same three for the bytes of such a file, as a program may embed them. They are not kept.
TRAINER_API Model load(const Context& context, std::span<const std::byte> bytes);
TRAINER_API void load_weights(const Model& model, std::span<const std::byte> bytes,
                              std::string_view prefix = {});
TRAINER_API Metadata load_metadata(std::span<const std::byte> bytes);

/// A file's tensors, or those whose names are `wanted`, on the host.
TRAINER_API std::vector<NamedTensor> load_tensors(const std::filesystem::path& path,
                                                  const std::function<bool(std::string_view)>& wanted = {});

}  // namespace trainer
