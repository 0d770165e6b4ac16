#include <trainer/crf.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>

#include "internal/layer_description.hpp"

namespace trainer::internal {

using detail::concat;
using detail::Json;

namespace {

// Each option under its name in the file. One that a file lacks keeps its default, so lists may grow.
void fields(Linear::Options& options, const auto& field) {
  field("input", options.input);
  field("output", options.output);
}

void fields(Embedding::Options& options, const auto& field) {
  field("symbols", options.symbols);
  field("width", options.width);
  field("deviation", options.deviation);
}

void fields(Dropout::Options& options, const auto& field) {
  field("rate", options.rate);
  field("per_sequence", options.per_sequence);
}

void fields(Spelling::Options& options, const auto& field) {
  field("symbols", options.symbols);
  field("embedding", options.embedding);
  field("hidden", options.hidden);
}

void fields(Crf::Options& options, const auto& field) {
  field("tags", options.tags);
  field("names", options.names);
}

void fields(Input::Options& options, const auto& field) { field("field", options.field); }

void fields(RecurrentOptions& options, const auto& field) {
  field("input", options.input);
  field("hidden", options.hidden);
  field("layers", options.layers);
  field("bidirectional", options.bidirectional);
  field("dropout", options.dropout);
  field("dropout_per_sequence", options.dropout_per_sequence);
  field("weight_dropout", options.weight_dropout);
  field("projection", options.projection);
  field("carried_sequences", options.carried_sequences);
  field("orthogonal", options.orthogonal);
}

struct LayerType {
  std::string_view name;
  bool (*describe)(const Layer& layer, Json& description);  ///< False for a layer of another type.
  Layer& (*rebuild)(const Json& description, Sequential& container, std::size_t tensors);
};

template <class L>
bool describe(const Layer& layer, [[maybe_unused]] Json& description) {
  const auto* typed = dynamic_cast<const L*>(&layer);
  if (typed == nullptr) return false;
  if constexpr (requires { typed->options(); }) {
    auto options = typed->options();
    fields(options, [&](const char* name, const auto& value) { description.set(name, value); });
  } else if constexpr (std::same_as<L, Sequential> || std::same_as<L, Concat>) {
    description.set("children", describe_layers(layer));
  }
  return true;
}

template <class L>
Layer& rebuild([[maybe_unused]] const Json& description, Sequential& container,
               [[maybe_unused]] std::size_t tensors) {
  if constexpr (requires { typename L::Options; }) {
    typename L::Options options;
    fields(options, [&]<class T>(const char* name, T& value) {
      if (const Json* stored = description.find(name)) value = stored->as<T>();
    });
    if constexpr (std::derived_from<L, Recurrent>) {
      if (std::cmp_greater(options.layers, tensors)) throw DataError("it has more layers than tensors");
    }
    return container.add<L>(std::move(options));
  } else {
    L& layer = container.add<L>();
    if constexpr (std::same_as<L, Sequential>) rebuild_layers(description["children"], layer, tensors);
    if constexpr (std::same_as<L, Concat>) {
      for (const Json& child : description["children"].items()) {
        Sequential& branch = layer.branch();
        if (const Json* name = child.find("name")) branch.set_name(name->as<std::string>());
        rebuild_layers(child["children"], branch, tensors);
      }
    }
    return layer;
  }
}

template <class L>
constexpr LayerType type(std::string_view name) {
  return {name, describe<L>, rebuild<L>};
}

constexpr LayerType layer_types[] = {
    type<Sequential>("sequential"),
    type<Concat>("concat"),
    type<Input>("input"),
    type<Linear>("linear"),
    type<Embedding>("embedding"),
    type<Dropout>("dropout"),
    type<FinalState>("final_state"),
    type<MeanPool>("mean_pool"),
    type<Spelling>("spelling"),
    type<Lstm>("lstm"),
    type<Gru>("gru"),
    type<Crf>("crf"),
};

Layer& rebuild_layer(const Json& description, Sequential& container, std::size_t tensors) {
  const auto name = description["type"].as<std::string>();
  for (const LayerType& type : layer_types) {
    if (type.name == name) return type.rebuild(description, container, tensors);
  }
  if (name != "custom") throw DataError(concat("this release has no layer \"", name, "\"; use a newer one"));
  throw DataError("it has a custom layer; put the model together in code and call load_weights");
}

}  // namespace

Json describe_layers(const Layer& container) {
  Json layers = Json::array();
  for (const auto& layer : container.children()) {
    Json description;
    description.set("type", "custom");
    if (!layer->name().empty()) description.set("name", layer->name());
    for (const LayerType& type : layer_types) {
      if (type.describe(*layer, description)) description.set("type", type.name);
    }
    layers.push(std::move(description));
  }
  return layers;
}

void rebuild_layers(const Json& layers, Sequential& container, std::size_t tensors) {
  for (const Json& description : layers.items()) {
    Layer& layer = rebuild_layer(description, container, tensors);
    if (const Json* name = description.find("name")) layer.set_name(name->as<std::string>());
  }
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
