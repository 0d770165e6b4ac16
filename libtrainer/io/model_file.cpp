#include <charconv>

#include <trainer/detail/concat.hpp>
#include <trainer/model_file.hpp>

#include "internal/layer_description.hpp"
#include "internal/safetensors.hpp"

namespace trainer {

using detail::concat;
using internal::TensorFile;

namespace {

/// Works on a model that is not yet built, so that a damaged description can't ask for untold memory.
void require_parameters(const TensorFile& file, const Layer& layer, const std::string& prefix) {
  for (const Parameter& parameter : layer.parameters())
    file.require(prefix + parameter.name, parameter.shape);
  for (std::size_t position = 0; position < layer.children().size(); ++position) {
    const Layer& child = *layer.children()[position];
    require_parameters(file, child,
                       concat(prefix, child.name().empty() ? concat(position) : child.name(), '.'));
  }
}

void fill(const Model& model, TensorFile& file, std::string_view prefix) {
  require_parameters(file, model.layers(), std::string(prefix));
  for (const auto& [name, tensor] : model.parameters())
    file.read(concat(prefix, name), tensor, &model.context());
}

}  // namespace

void save(const Model& model, const std::filesystem::path& path, const Metadata& metadata) {
  internal::write_tensors(path, "model", model.context(), model.parameters(),
                          internal::model_metadata(model, metadata));
}

Model load(const Context& context, const std::filesystem::path& path) {
  TensorFile file(path);
  if (file.kind() == "checkpoint") file.refuse("is a checkpoint; resume from it, or load the model file");
  if (file.kind() != "model") {
    file.refuse("doesn't describe its layers; put the model together in code and call load_weights");
  }
  ModelOptions options;
  const std::string_view seed = file.text("trainer.seed");
  if (std::from_chars(seed.data(), seed.data() + seed.size(), options.seed).ec != std::errc()) {
    file.refuse_damaged("it has no seed");
  }
  Model model(context, options);
  try {
    internal::rebuild_layers(detail::Json::parse(file.text("trainer.layers")), model.layers(),
                             file.entries().size());
  } catch (const Error& error) {
    file.refuse(concat("can't be rebuilt: ", error.what()));
  }
  fill(model, file, {});
  return model;
}

void load_weights(const Model& model, const std::filesystem::path& path, std::string_view prefix) {
  TensorFile file(path);
  fill(model, file, prefix);
}

Metadata load_metadata(const std::filesystem::path& path) {
  Metadata metadata = TensorFile(path).metadata();
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with("trainer."); });
  return metadata;
}

std::vector<NamedTensor> load_tensors(const std::filesystem::path& path,
                                      const std::function<bool(std::string_view)>& wanted) {
  TensorFile file(path);
  std::vector<NamedTensor> tensors;
  for (const auto& [name, entry] : file.entries()) {
    if (!wanted || wanted(name)) tensors.push_back({name, file.read(name)});
  }
  return tensors;
}

}  // namespace trainer
