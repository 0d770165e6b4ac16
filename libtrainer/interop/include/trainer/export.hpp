#pragma once

#include <filesystem>

#include <trainer/model.hpp>

namespace trainer {

enum class ExportFormat {
  /// A state_dict in a safetensors file, with the names and shapes of torch.nn's LSTM, GRU, Linear and
  /// Embedding. load_weights reads it back.
  torch,
  /// An inference graph of standard operators, for any number of steps and sequences. Every sequence starts
  /// from a state of zeros.
  onnx,
};

/// Writes a model for another framework. The file is replaced as a whole or not at all. Throws
/// InvalidArgument, naming the layer, if the format can't express one: ONNX has no Crf and no custom layer.
TRAINER_API void export_model(const Model& model, ExportFormat format, const std::filesystem::path& output);

/// The same for a model file or a run folder, with its metadata. The ONNX graph of a ready task takes and
/// gives numbers in their original units.
TRAINER_API void export_model(const std::filesystem::path& model, ExportFormat format,
                              const std::filesystem::path& output);

}  // namespace trainer
