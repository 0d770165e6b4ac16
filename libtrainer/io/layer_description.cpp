#include "internal/layer_description.hpp"

#include <algorithm>

#include <trainer/detail/concat.hpp>

#include "internal/registry.hpp"

namespace trainer::internal {

using detail::concat;
using detail::Json;

namespace {

/// `tensors` is how many parameters the description may still ask for.
void add_layers(const Json& layers, Layer& container, std::size_t& tensors) {
  const std::vector<LayerType>& types = Registry::get().layers;
  for (const Json& description : layers.items()) {
    const auto name = description["type"].as<std::string>();
    if (name == "custom")
      throw DataError("it has a custom layer; put the model together in code and call load_weights");
    const auto type = std::ranges::find(types, name, &LayerType::name);
    if (type == types.end())
      throw DataError(concat("this release has no layer \"", name, "\"; use a newer one"));
    std::unique_ptr<Layer> layer = type->make([&](const OptionList& options) {
      for (const Option& option : options) {
        if (const auto stored = description.find(option.name))
          std::visit([&]<class T>(T* value) { *value = stored->template as<T>(); }, option.value);
      }
    });
    if (layer->parameters().size() > tensors) throw DataError("it has more parameters than tensors");
    tensors -= layer->parameters().size();
    if (const auto given = description.find("name")) layer->set_name(given->as<std::string>());
    if (type->is_container) add_layers(description["children"], *layer, tensors);
    LayerType::adopt(container, std::move(layer));
  }
}

}  // namespace

Json describe_layers(const Layer& container) {
  Json layers = Json::array();
  for (const auto& layer : container.children()) {
    const LayerType* type = Registry::get().find(*layer);
    Json description;
    description.set("type", type != nullptr ? type->name : "custom");
    if (!layer->name().empty()) description.set("name", layer->name());
    if (type != nullptr) {
      type->show_options(*layer, [&](const OptionList& options) {
        for (const Option& option : options)
          std::visit([&](const auto* value) { description.set(option.name, *value); }, option.value);
      });
      if (type->is_container) description.set("children", describe_layers(*layer));
    }
    layers.push(std::move(description));
  }
  return layers;
}

void rebuild_layers(const Json& layers, Sequential& container, std::size_t tensors) {
  add_layers(layers, container, tensors);
}

void check_metadata(const Metadata& given) {
  for (const auto& [key, value] : given) {
    if (key.starts_with("trainer.")) {
      throw InvalidArgument(concat("the metadata key \"", key, "\" is the library's; choose another prefix"));
    }
    const auto survives = [](const std::string& text) {
      return Json::parse(Json(text).dump()).as<std::string>() == text;
    };
    if (!survives(key) || !survives(value)) {
      throw InvalidArgument(
          concat("the metadata \"", key, "\" is not UTF-8 text; store bytes in hexadecimal or Base64"));
    }
  }
}

Metadata model_metadata(const Model& model, const Metadata& given) {
  check_metadata(given);
  Metadata all = given;
  all["trainer.layers"] = describe_layers(model.layers()).dump();
  all["trainer.seed"] = concat(model.options().seed);
  return all;
}

}  // namespace trainer::internal
