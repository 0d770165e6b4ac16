// The ONNX form of each kind of feature. It knows no task: detail::Preprocessing says which kinds a model
// takes.
#include "onnx/tasks.hpp"

#include <algorithm>
#include <limits>
#include <numbers>
#include <numeric>

#include "onnx/layers.hpp"

namespace trainer::onnx {
namespace {

using detail::Features;

class TaskGraph {
 public:
  TaskGraph(Graph& graph, const detail::Preprocessing& preprocessing)
      : graph_(graph), stated_(preprocessing), windows_(preprocessing.windows) {}

  Flow field(const detail::Field& field) {
    std::vector<Value> parts;
    for (const Features features : field.features) {
      if (stated_.width(features) > 0) add(features, parts);
    }
    const Value values = graph_.concat(parts, 2);
    if (field.flat_steps > 0)
      return {reshaped(batch_first(last(values, field.flat_steps)), {1, -1, stated_.width(field)})};
    return {values, windows_.window > 0 ? Value() : lengths_input(graph_, field.name)};
  }

  /// The model's output in the targets' units. A forecast becomes [horizon, batch, targets * quantiles].
  Value answer(Value output) {
    const detail::Scale& targets = stated_.targets;
    if (targets.width() == 0) return output;
    if (windows_.window > 0) output = forecast(output);
    if (!windows_.quantiles.empty()) return output;  // such a model has no scale of its own
    output = op("Mul", graph_.cast(output, float64), graph_.doubles(targets.deviations));
    return graph_.cast(op("Add", output, graph_.doubles(targets.means)), float32);
  }

 private:
  Value op(std::string_view type, const Value& a, const Value& b) { return graph_.op(type, {a, b}); }
  Value mean(const Value& values) { return graph_.op("ReduceMean", {values}, {{"axes", Integers{0}}}); }
  Value centred(const Value& values) { return op("Sub", values, mean(values)); }
  Value batch_first(const Value& values) { return graph_.transpose(values, {1, 0, 2}); }
  Value reshaped(const Value& values, const Integers& shape) {
    return op("Reshape", values, graph_.integers(shape));
  }

  Value last(const Value& values, std::int64_t steps) {
    return rows(values, -steps, std::numeric_limits<std::int64_t>::max());
  }
  Value rows(const Value& values, std::int64_t first, std::int64_t end) {
    return graph_.op("Slice", {values, graph_.integers({first}), graph_.integers({end})});
  }
  /// Of a forecast's input columns, the rows of the window, and then so many more.
  Value window_of(const Value& values, int more = 0) {
    return windows_.window > 0 ? rows(values, windows_.context() - windows_.window, windows_.context() + more)
                               : values;
  }

  /// A forecast's has the rows of its history, and if some columns are known in advance, those of its
  /// horizon.
  Value input() {
    const std::int64_t steps = windows_.context() + (windows_.future.empty() ? 0 : windows_.horizon);
    return graph_.input(
        "input", float32,
        {steps > 0 ? Extent(steps) : Extent("steps"), "batch", std::ssize(stated_.columns.names)});
  }
  Value targets() {
    return standardised(
        graph_.input("history", float32, {windows_.context(), "batch", std::ssize(stated_.targets.names)}),
        stated_.targets);
  }
  /// In double precision, since a column may lie far from 0 and vary little.
  Value standardised(const Value& columns, const detail::Scale& scale) {
    const Value values = op("Sub", graph_.cast(columns, float64), graph_.doubles(scale.means));
    return graph_.cast(op("Div", values, graph_.doubles(scale.deviations)), float32);
  }
  Value variance(const Value& values) {
    const Value deviations = centred(values);
    return mean(op("Mul", deviations, deviations));
  }
  Value normalised(const Value& values) {
    if (!windows_.scales_numbers) return windows_.window > 0 ? centred(values) : values;
    return op("Div", centred(values),
              graph_.op("Sqrt", {op("Add", variance(values), graph_.scalar(detail::least_variance))}));
  }
  Value in_units(const Value& values, const Value& unit) {
    return op("Div", values, op("Max", unit, graph_.scalar(detail::least_spread)));
  }

  void add(Features features, std::vector<Value>& parts) {
    switch (features) {
      case Features::numbers:
        return parts.push_back(normalised(window_of(numbers(features))));
      case Features::future_numbers: {
        const Value values =
            last(normalised(window_of(numbers(features), windows_.horizon)), windows_.window);
        return parts.push_back(op("Mul", values, graph_.scalar(detail::future_gain)));
      }
      case Features::categories:
        for (const std::int64_t column : stated_.columns_of(features))
          parts.push_back(window_of(one_hot(column)));
        return;
      case Features::future_categories:
        for (const std::int64_t column : stated_.columns_of(features))
          parts.push_back(last(one_hot(column), windows_.window));
        return;
      case Features::changes:
        return parts.push_back(op("Div", changes(numbers(features)), graph_.scalar(stated_.usual_change)));
      case Features::history:
        return parts.push_back(in_units(history(), spread()));
      case Features::seasonal_changes:
        return parts.push_back(in_units(seasonal_changes(), unit()));
      case Features::phases:
        for (const double cycle : windows_.cycles) {
          const Value angle = phase(cycle);
          parts.insert(parts.end(), {graph_.op("Sin", {angle}), graph_.op("Cos", {angle})});
        }
    }
  }

  Value numbers(Features features) {
    const Integers columns = stated_.columns_of(features);
    Value values = graph_.pick(standardised(input(), stated_.columns), columns, 2);
    if (stated_.whitening.empty()) return values;
    const Value matrix = graph_.floats(stated_.whitening, {std::ssize(columns), std::ssize(columns)});
    return op("MatMul", values, graph_.op("Transpose", {matrix}));
  }

  Value one_hot(std::int64_t column) {
    std::vector<float> ids(stated_.categories[column]);
    std::iota(ids.begin(), ids.end(), 0.0F);
    const Value id = graph_.pick(input(), {column}, 2);
    return graph_.cast(op("Equal", id, graph_.floats(ids, {std::ssize(ids)})), float32);
  }

  Value changes(const Value& values) {
    return op("Sub", values, graph_.concat({graph_.pick(values, {0}, 0), rows(values, 0, -1)}, 0));
  }

  Value history() { return op("Sub", last(targets(), windows_.window), last(targets(), 1)); }
  Value seasonal_changes() {
    return op("Sub", last(targets(), windows_.window), rows(targets(), 0, windows_.window));
  }
  Value unit() { return windows_.period > 1 ? mean(graph_.op("Abs", {seasonal_changes()})) : spread(); }

  Value spread() {
    std::vector<float> usual(stated_.targets.width());
    for (std::size_t i = 0; i < windows_.spreads.size(); ++i)
      usual[i] = (1 - windows_.own_spread) * windows_.spreads[i] * windows_.spreads[i];
    const Value own = op("Mul", variance(history()), graph_.scalar(windows_.own_spread));
    return graph_.op("Sqrt", {op("Add", own, graph_.floats(usual, {std::ssize(usual)}))});
  }

  Value forecast(const Value& output) {
    const std::int64_t count = std::ssize(stated_.targets.names),
                       levels = std::max<std::int64_t>(std::ssize(windows_.quantiles), 1);
    Integers repeated(windows_.horizon);
    for (int step = 0; step < windows_.horizon; ++step)
      repeated[step] = step % windows_.period - windows_.period;
    const Value baseline = graph_.pick(targets(), repeated, 0), scale = unit();
    const Value all = graph_.transpose(reshaped(output, {-1, windows_.horizon, count, levels}), {1, 0, 2, 3});
    const Value values =
        op("Add", op("Mul", all, graph_.unsqueeze(scale, {3})), graph_.unsqueeze(baseline, {3}));
    std::vector<Value> quantiles(levels);
    for (std::int64_t i = 0; i < levels; ++i) quantiles[i] = graph_.pick(values, {i}, 3);
    for (std::size_t i = windows_.median() + 1; i < quantiles.size(); ++i)
      quantiles[i] = op("Max", quantiles[i], quantiles[i - 1]);
    for (std::size_t i = windows_.median(); i > 0; --i)
      quantiles[i - 1] = op("Min", quantiles[i - 1], quantiles[i]);
    return reshaped(graph_.concat(quantiles, 3), {windows_.horizon, -1, count * levels});
  }

  /// From the input "time", in seconds since 1970.
  Value phase(double cycle) {
    const Value time = graph_.unsqueeze(graph_.input("time", float64, {windows_.window, "batch"}), {2});
    const Value within = graph_.op("Mod", {time, graph_.doubles({&cycle, 1})}, {{"fmod", 1}});
    const double rate = 2 * std::numbers::pi / cycle;
    return graph_.cast(op("Mul", within, graph_.doubles({&rate, 1})), float32);
  }

  Graph& graph_;
  const detail::Preprocessing& stated_;
  const detail::Windows& windows_;
};

}  // namespace

void add_task(Graph& graph, const Model& model, const detail::Preprocessing& preprocessing) {
  TaskGraph task(graph, preprocessing);
  Exporter exporter(graph, model.context());
  for (const detail::Field& field : preprocessing.fields) exporter.given[field.name] = task.field(field);
  Flow flow = exporter.add(model.layers(), exporter.read("input"));
  graph.output(task.answer(exporter.cleared(flow)), "output", "outputs");
  for (auto& [name, named] : exporter.outputs)
    graph.output(exporter.cleared(named), name, name + "_features");
}

}  // namespace trainer::onnx
