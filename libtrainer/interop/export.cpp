#include <system_error>

#include <trainer/detail/files.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/export.hpp>
#include <trainer/tasks.hpp>

#include "internal/layer_description.hpp"
#include "internal/model_state.hpp"
#include "internal/safetensors.hpp"
#include "onnx/layers.hpp"
#include "onnx/tasks.hpp"

namespace trainer {

namespace fs = std::filesystem;

namespace {

void write(const Model& model, Metadata metadata, ExportFormat format, const fs::path& output,
           const detail::Preprocessing& preprocessing = {}) {
  model.state().build();
  model.state().require_finite("export");
  detail::AtomicFile file(output);
  if (format == ExportFormat::onnx) {
    onnx::Graph graph;
    onnx::add_task(graph, model, preprocessing);
    file.append(graph.serialise(metadata));
    file.commit();
  } else {
    metadata["format"] = "pt";
    metadata.emplace("layers", internal::describe_layers(model.layers()).dump());
    // Without our checksum, since PyTorch's users pass the metadata on when they save new weights.
    internal::write_tensors(file, {}, model.context(), model.parameters(), metadata);
  }
}

}  // namespace

void export_model(const Model& model, ExportFormat format, const fs::path& output) {
  write(model, {}, format, output);
}

void export_model(const fs::path& model, ExportFormat format, const fs::path& output) {
  std::error_code absent;
  const fs::path file = fs::is_directory(model, absent) ? model / "model.safetensors" : model;
  require(!fs::equivalent(file, output, absent), "the export would overwrite the model ", file,
          "; name another file for the output");
  const Metadata metadata = load_metadata(file);
  const Context context({.device = "cpu", .threads = 1});
  if (!metadata.contains("task.state")) return write(load(context, file), metadata, format, output);
  const TrainedModel trained(context, file);
  write(trained.model(), metadata, format, output, detail::preprocessing_of(trained));
}

}  // namespace trainer
