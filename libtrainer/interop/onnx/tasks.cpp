// What the ready tasks do around their models, as operators. tests/interop/frameworks.py holds the two
// together.
#include "onnx/tasks.hpp"

#include <numbers>
#include <numeric>

#include <trainer/detail/concat.hpp>

#include "onnx/layers.hpp"

namespace trainer::onnx {
namespace {

using detail::Json;
using Numbers = std::vector<double>;

/// In double precision, since a column may lie far from 0 and vary little.
Value standardised(Graph& graph, const Value& values, const Json& scaler) {
  const Value centred =
      graph.op("Sub", {graph.cast(values, float64), graph.doubles(scaler["means"].as<Numbers>())});
  return graph.cast(graph.op("Div", {centred, graph.doubles(scaler["deviations"].as<Numbers>())}), float32);
}

Value original(Graph& graph, const Value& values, const Json& scaler) {
  const Value scaled =
      graph.op("Mul", {graph.cast(values, float64), graph.doubles(scaler["deviations"].as<Numbers>())});
  return graph.cast(graph.op("Add", {scaled, graph.doubles(scaler["means"].as<Numbers>())}), float32);
}

Value mean_over_steps(Graph& graph, const Value& values) {
  return graph.op("ReduceMean", {values}, {{"axes", Integers{0}}});
}

Value centred(Graph& graph, const Value& values) {
  return graph.op("Sub", {values, mean_over_steps(graph, values)});
}

/// The features that an input table becomes. A text has none.
struct Encoded {
  Value numbers;                  // scaled; empty if there are none
  std::vector<Value> categories;  // one-hot, a column each
};

/// Declares "input": the file's columns, with each category as its number.
Encoded encode_columns(Graph& graph, const Json& encoder, const Extent& steps) {
  const std::vector<Json>& categories = encoder["categories"].items();
  if (categories.empty()) return {};
  const Value columns = graph.input("input", float32, {steps, "batch", std::ssize(categories)});
  Encoded encoded;
  Integers numeric;
  for (std::int64_t column = 0; column < std::ssize(categories); ++column) {
    std::vector<float> ids(categories[column].items().size());
    if (ids.empty()) {
      numeric.push_back(column);
      continue;
    }
    std::iota(ids.begin(), ids.end(), 0.0F);
    const Value is_id =
        graph.op("Equal", {graph.pick(columns, {column}, 2), graph.floats(ids, {std::ssize(ids)})});
    encoded.categories.push_back(graph.cast(is_id, float32));
  }
  if (numeric.empty()) return encoded;

  encoded.numbers = graph.pick(standardised(graph, columns, encoder["columns"]), numeric, 2);
  if (const auto whitening = encoder["whitening"].as<std::vector<float>>(); !whitening.empty()) {
    const Value matrix = graph.floats(whitening, {std::ssize(numeric), std::ssize(numeric)});
    encoded.numbers = graph.op("MatMul", {encoded.numbers, graph.op("Transpose", {matrix})});
  }
  return encoded;
}

/// Each step's values less those of the step before; 0 at the first.
Value changes(Graph& graph, const Value& values) {
  const Value all_but_last = graph.op("Slice", {values, graph.integers({0}), graph.integers({-1})});
  return graph.op("Sub", {values, graph.concat({graph.pick(values, {0}, 0), all_but_last}, 0)});
}

/// The sine and cosine of each season's phase, from the input "time" in seconds since 1970.
void add_phases(Graph& graph, const Numbers& seasons, std::int64_t window, std::vector<Value>& parts) {
  for (const double& season : seasons) {
    const Value time = graph.unsqueeze(graph.input("time", float64, {window, "batch"}), {2});
    const Value within = graph.op("Mod", {time, graph.doubles({&season, 1})}, {{"fmod", 1}});
    const double rate = 2 * std::numbers::pi / season;
    const Value angle = graph.cast(graph.op("Mul", {within, graph.doubles({&rate, 1})}), float32);
    parts.push_back(graph.op("Sin", {angle}));
    parts.push_back(graph.op("Cos", {angle}));
  }
}

/// "history" [window, batch, targets] to [horizon, batch, targets]. The model sees a window relative to its
/// last value and its spread, and answers in those terms.
Value forecast(Graph& graph, const Model& model, const Json& state) {
  const auto own_share =
      state["own_spread"].as<double>();  // of the squared spread; the rest is the training part's usual one
  const auto window = state["window"].as<std::int64_t>();
  std::vector<float> usual;
  for (const double spread : state["spreads"].as<Numbers>())
    usual.push_back(static_cast<float>((1 - own_share) * spread * spread));
  const std::int64_t targets = std::ssize(usual);

  const Value history =
      standardised(graph, graph.input("history", float32, {window, "batch", targets}), state["targets"]);
  const Value level = graph.pick(history, {window - 1}, 0);
  const Value deviations = centred(graph, history);
  const Value variance = mean_over_steps(graph, graph.op("Mul", {deviations, deviations}));
  const Value own = graph.op("Mul", {variance, graph.scalar(static_cast<float>(own_share))});
  const Value spread = graph.op("Sqrt", {graph.op("Add", {own, graph.floats(usual, {targets})})});
  const Value relative = graph.op("Div", {graph.op("Sub", {history, level}), spread});

  auto [numbers, parts] = encode_columns(graph, state["input"], window);
  if (!numbers.empty()) parts.insert(parts.begin(), centred(graph, numbers));
  parts.insert(parts.begin(), relative);
  add_phases(graph, state["seasons"].as<Numbers>(), window, parts);

  const auto swap_steps_and_batch = [&](const Value& values) {
    return graph.op("Transpose", {values}, {{"perm", Integers{1, 0, 2}}});
  };
  const Value past =
      graph.op("Reshape", {swap_steps_and_batch(relative), graph.integers({1, -1, window * targets})});
  const Value flat = add_layers(graph, model, {{"input", {graph.concat(parts, 2)}}, {"past", {past}}});
  const Value ahead = swap_steps_and_batch(
      graph.op("Reshape", {flat, graph.integers({-1, state["horizon"].as<std::int64_t>(), targets})}));
  return original(graph, graph.op("Add", {graph.op("Mul", {ahead, spread}), level}), state["targets"]);
}

}  // namespace

void add_task(Graph& graph, const Model& model, const std::string& task, const Json& state) {
  if (task == "forecast") return graph.output(forecast(graph, model, state));
  Fields fields;
  if (const auto encoder = state.find("input")) {
    auto [numbers, parts] = encode_columns(graph, *encoder, "steps");
    if (!numbers.empty()) parts.insert(parts.begin(), numbers);
    if (!numbers.empty() && task == "classify") {
      parts.push_back(
          graph.op("Div", {changes(graph, numbers), graph.scalar(state["usual_change"].as<float>())}));
    }
    if (!parts.empty()) fields["input"] = {graph.concat(parts, 2), lengths_input(graph, "input")};
  }
  const Value output = add_layers(graph, model, fields);
  graph.output(task == "regress" ? original(graph, output, state["targets"]) : output);
}

}  // namespace trainer::onnx
