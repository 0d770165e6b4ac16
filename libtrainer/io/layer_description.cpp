#include "internal/layer_description.hpp"

#include <algorithm>
#include <limits>
#include <list>
#include <ranges>

#include <trainer/detail/messages.hpp>

#include "internal/registry.hpp"

namespace trainer::internal {

using detail::Json;

namespace {

/// Holds what the views among a layer's options point to, until the layer has been made.
using Texts = std::list<std::string>;

template <class T>
void read_value(T* value, const Json& stored, Texts& /*texts*/) {
  *value = stored.as<T>();
}

void read_value(std::string_view* value, const Json& stored, Texts& texts) {
  *value = texts.emplace_back(stored.as<std::string>());
}

void read_value(const Choice& choice, const Json& stored, Texts& /*texts*/) {
  const auto found = std::ranges::find(choice.names, stored.as<std::string>());
  if (found != choice.names.end()) return choice.choose(found - choice.names.begin());
  throw DataError(concat(stored.dump(), " is not one of ",
                         Json(std::vector(choice.names.begin(), choice.names.end())).dump()));
}

template <class T>
Json json_of(T* value) {
  return *value;
}
Json json_of(const Choice& choice) { return choice.names[choice.index]; }

template <class T>
bool is_set(T* value) {
  return *value != T();
}
bool is_set(const Choice& choice) { return choice.index != 0; }

/// Calls visit(option) for those of a built-in layer that go into a file.
void for_saved_options(const LayerType* type, const Layer& layer, const auto& visit) {
  if (type == nullptr) return;
  type->show_options(layer, [&](const OptionList& options) {
    for (const Option& option : options) {
      const bool set = std::visit([](const auto& value) { return is_set(value); }, option.value);
      if (option.saved == Option::Saved::always || (option.saved == Option::Saved::if_set && set))
        visit(option);
    }
  });
}

/// Sets options from a description. A key that is neither one of them nor one of `others` would change the
/// model if a later release read it, so it is refused.
OptionVisitor filler(const Json& description, std::vector<std::string_view> others) {
  return [description, others = std::move(others), texts = Texts()](const OptionList& options) mutable {
    const auto type = description["type"].as<std::string>();
    for (const std::string& key : description.keys()) {
      if (key == "type" || std::ranges::count(others, key) > 0) continue;
      const auto option = std::ranges::find(options, key, &Option::name);
      require<DataError>(option != options.end(), type, " has no option \"", key,
                         "\" in this release; correct it, or use a newer one");
      try {
        std::visit([&](const auto& value) { read_value(value, description[key], texts); }, option->value);
      } catch (const DataError& error) {
        throw DataError(concat("in the option \"", key, "\" of ", type, ", ", error.what()));
      }
    }
  };
}

/// `tensors` is how many parameters the description may still ask for.
std::unique_ptr<Layer> make_layer(const Json& description, std::size_t& tensors) {
  const auto name = description["type"].as<std::string>();
  require<DataError>(name != "custom",
                     "it has a custom layer; put the model together in code and call load_weights");
  const std::vector<LayerType>& types = Registry::get().layers;
  const auto type = std::ranges::find(types, name, &LayerType::name);
  require<DataError>(type != types.end(), "this release has no layer \"", name, "\"; use a newer one");
  std::vector<std::string_view> other_keys{"name"};
  if (type->is_container) other_keys.emplace_back("children");
  std::unique_ptr<Layer> layer = type->make(filler(description, std::move(other_keys)));
  require<DataError>(layer->parameters().size() <= tensors, "it has more parameters than tensors");
  tensors -= layer->parameters().size();
  if (const auto given = description.find("name")) layer->set_name(given->as<std::string>());
  if (type->is_container) {
    for (const Json& child : description["children"].items())
      LayerType::adopt(*layer, make_layer(child, tensors));
  }
  return layer;
}

std::shared_ptr<Loss> make_one_loss(const Json& description, const Model& model,
                                    const std::vector<std::string_view>& others) {
  const auto name = description["type"].as<std::string>();
  const std::vector<LossType>& types = Registry::get().losses;
  const auto type = std::ranges::find(types, name, &LossType::name);
  require(type != types.end(), "loss must be one of ", types | std::views::transform(&LossType::name),
          ", not \"", name, '"');
  std::shared_ptr<Loss> loss = type->make(filler(description, others), model);
  const auto weights = description.find("weights");
  return weights ? std::make_shared<Weighted>(loss, weights->as<std::string>()) : loss;
}

/// Whether release 0.1 would take the layer, or one within it, for another.
bool needs_format_2(const Layer& layer) {
  bool found = false;
  for_saved_options(Registry::get().find(layer), layer,
                    [&](const Option& option) { found = found || option.saved == Option::Saved::if_set; });
  return found ||
         std::ranges::any_of(layer.children(), [](const auto& child) { return needs_format_2(*child); });
}

}  // namespace

Json describe_layers(const Layer& container, bool as_sequential) {
  Json layers = Json::array();
  for (const auto& layer : container.children()) {
    const LayerType* type = Registry::get().find(*layer);
    if (type == nullptr && as_sequential && dynamic_cast<const Sequential*>(layer.get()) != nullptr)
      type = Registry::get().find(Sequential());
    Json description;
    description.set("type", type != nullptr ? type->name : "custom");
    if (!layer->name().empty()) description.set("name", layer->name());
    for_saved_options(type, *layer, [&](const Option& option) {
      description.set(option.name,
                      std::visit([](const auto& value) { return json_of(value); }, option.value));
    });
    if (type != nullptr && type->is_container)
      description.set("children", describe_layers(*layer, as_sequential));
    layers.push(std::move(description));
  }
  return layers;
}

void rebuild_layers(const Json& layers, Sequential& container, std::size_t tensors) {
  for (const Json& description : layers.items())
    LayerType::adopt(container, make_layer(description, tensors));
}

void add_layer(const Json& description, Sequential& container) {
  std::size_t any_number = std::numeric_limits<std::size_t>::max();
  LayerType::adopt(container, make_layer(description, any_number));
}

std::shared_ptr<Loss> make_loss(std::string_view description, const Model& model) {
  const std::size_t start = description.find_first_of("{[");
  if (start == std::string_view::npos) return make_one_loss(Json().set("type", description), model, {});
  const Json parsed = Json::parse(description);
  if (description[start] == '{') return make_one_loss(parsed, model, {"weights"});
  auto heads = std::make_shared<Heads>();
  for (const Json& head : parsed.items()) {
    HeadOptions options;
    if (const auto given = head.find("output")) options.output = given->as<std::string>();
    if (const auto given = head.find("target")) options.target = given->as<std::string>();
    if (const auto given = head.find("weight")) options.weight = given->as<float>();
    heads->add(make_one_loss(head, model, {"weights", "output", "target", "weight"}), options);
  }
  return heads;
}

void check_metadata(const Metadata& given) {
  for (const auto& [key, value] : given) {
    require(!key.starts_with("trainer."), "the metadata key \"", key,
            "\" is the library's; choose another prefix");
    const auto survives = [](const std::string& text) {
      return Json::parse(Json(text).dump()).as<std::string>() == text;
    };
    require(survives(key) && survives(value), "the metadata \"", key,
            "\" is not UTF-8 text; store bytes in hexadecimal or Base64");
  }
}

Metadata model_metadata(const Model& model, const Metadata& given) {
  check_metadata(given);
  Metadata all = given;
  all["trainer.layers"] = describe_layers(model.layers()).dump();
  all["trainer.seed"] = concat(model.options().seed);
  if (given.contains("task.version") || needs_format_2(model.layers())) all["trainer.version"] = "2";
  return all;
}

}  // namespace trainer::internal
