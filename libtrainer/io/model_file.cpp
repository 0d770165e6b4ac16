#include <charconv>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/save_into.hpp>
#include <trainer/model_file.hpp>

#include "internal/layer_description.hpp"
#include "internal/model_state.hpp"
#include "internal/safetensors.hpp"

namespace trainer {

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

void fill(const Model& model, TensorFile file, std::string_view prefix) {
  require_parameters(file, model.layers(), std::string(prefix));
  // All is read before anything changes.
  internal::ModelState& state = model.state();
  state.build();
  const Tensor all(state.values.shape());
  for (const auto& entry : state.entries) {
    const Tensor values = entry.in(all);
    file.read({{concat(prefix, entry.name), values}}, nullptr);
    if (!internal::is_finite(values))
      file.refuse("has an infinity or a NaN in \"", prefix, entry.name,
                  "\"; its training blew up, so use an earlier file");
  }
  if (all.size() > 0) model.context().copy(all, state.values);
}

Metadata users_metadata(const TensorFile& file) {
  Metadata metadata = file.metadata();
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with("trainer."); });
  return metadata;
}

Model rebuild(const Context& context, TensorFile file) {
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
    file.refuse("can't be rebuilt: ", error.what());
  }
  fill(model, std::move(file), {});
  return model;
}

}  // namespace

void save(const Model& model, const std::filesystem::path& path, const Metadata& metadata) {
  detail::save_into({}, path, model, metadata);
}

void detail::save_into(const Folder& folder, const std::filesystem::path& name, const Model& model,
                       const Metadata& metadata) {
  const std::vector<NamedTensor> parameters = model.parameters();
  model.state().require_finite("save");
  AtomicFile file(folder, name);
  internal::write_tensors(file, "model", model.context(), parameters,
                          internal::model_metadata(model, metadata));
}

Model load(const Context& context, const std::filesystem::path& path) {
  return rebuild(context, TensorFile(path));
}
Model load(const Context& context, std::span<const std::byte> bytes) {
  return rebuild(context, TensorFile(bytes));
}

void load_weights(const Model& model, const std::filesystem::path& path, std::string_view prefix) {
  fill(model, TensorFile(path), prefix);
}

void load_weights(const Model& model, std::span<const std::byte> bytes, std::string_view prefix) {
  fill(model, TensorFile(bytes), prefix);
}

Metadata load_metadata(const std::filesystem::path& path) { return users_metadata(TensorFile(path)); }
Metadata load_metadata(std::span<const std::byte> bytes) { return users_metadata(TensorFile(bytes)); }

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
