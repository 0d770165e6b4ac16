// The ONNX form of each kind of feature. It knows no task: detail::Preprocessing says which kinds a model
// takes.
#include "onnx/tasks.hpp"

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

  Field field(const detail::Field& field) {
    std::vector<Value> parts;
    for (const Features features : field.features) {
      if (stated_.width(features) > 0) add(features, parts);
    }
    const Value values = graph_.concat(parts, 2);
    if (field.flat) return {reshaped(batch_first(values), {1, -1, stated_.width(field)})};
    return {values, windows_.window > 0 ? Value() : lengths_input(graph_, field.name)};
  }

  /// The model's output in the targets' units. A forecast becomes [horizon, batch, targets].
  Value answer(Value output) {
    const detail::Scale& targets = stated_.targets;
    if (targets.width() == 0) return output;
    if (windows_.window > 0) {
      output = batch_first(reshaped(output, {-1, windows_.horizon, std::ssize(targets.names)}));
      output = op("Add", op("Mul", output, spread_), level_);
    }
    output = op("Mul", graph_.cast(output, float64), graph_.doubles(targets.deviations));
    return graph_.cast(op("Add", output, graph_.doubles(targets.means)), float32);
  }

 private:
  Value op(std::string_view type, const Value& a, const Value& b) { return graph_.op(type, {a, b}); }
  Value mean(const Value& values) { return graph_.op("ReduceMean", {values}, {{"axes", Integers{0}}}); }
  Value centred(const Value& values) { return op("Sub", values, mean(values)); }
  Value batch_first(const Value& values) {
    return graph_.op("Transpose", {values}, {{"perm", Integers{1, 0, 2}}});
  }
  Value reshaped(const Value& values, const Integers& shape) {
    return op("Reshape", values, graph_.integers(shape));
  }

  Value table(const std::string& name, const detail::Scale& scale) {
    const Extent steps = windows_.window > 0 ? Extent(std::int64_t{windows_.window}) : Extent("steps");
    return graph_.input(name, float32, {steps, "batch", std::ssize(scale.names)});
  }
  /// In double precision, since a column may lie far from 0 and vary little.
  Value standardised(const std::string& name, const detail::Scale& scale) {
    const Value values = op("Sub", graph_.cast(table(name, scale), float64), graph_.doubles(scale.means));
    return graph_.cast(op("Div", values, graph_.doubles(scale.deviations)), float32);
  }

  void add(Features features, std::vector<Value>& parts) {
    switch (features) {
      case Features::numbers:
        return parts.push_back(windows_.window > 0 ? centred(numbers()) : numbers());
      case Features::categories:
        for (const std::int64_t column : stated_.columns_of(features)) parts.push_back(one_hot(column));
        return;
      case Features::changes:
        return parts.push_back(op("Div", changes(numbers()), graph_.scalar(stated_.usual_change)));
      case Features::history:
        return parts.push_back(history());
      case Features::phases:
        for (const double season : windows_.seasons) {
          const Value angle = phase(season);
          parts.insert(parts.end(), {graph_.op("Sin", {angle}), graph_.op("Cos", {angle})});
        }
    }
  }

  Value numbers() {
    const Integers columns = stated_.columns_of(Features::numbers);
    Value values = graph_.pick(standardised("input", stated_.columns), columns, 2);
    if (stated_.whitening.empty()) return values;
    const Value matrix = graph_.floats(stated_.whitening, {std::ssize(columns), std::ssize(columns)});
    return op("MatMul", values, graph_.op("Transpose", {matrix}));
  }

  Value one_hot(std::int64_t column) {
    std::vector<float> ids(stated_.categories[column]);
    std::iota(ids.begin(), ids.end(), 0.0F);
    const Value id = graph_.pick(table("input", stated_.columns), {column}, 2);
    return graph_.cast(op("Equal", id, graph_.floats(ids, {std::ssize(ids)})), float32);
  }

  Value changes(const Value& values) {
    const Value all_but_last = graph_.op("Slice", {values, graph_.integers({0}), graph_.integers({-1})});
    return op("Sub", values, graph_.concat({graph_.pick(values, {0}, 0), all_but_last}, 0));
  }

  Value history() {
    const Value values = standardised("history", stated_.targets), deviations = centred(values);
    std::vector<float> usual;
    for (const double spread : windows_.spreads) usual.push_back((1 - windows_.own_spread) * spread * spread);
    const Value own = op("Mul", mean(op("Mul", deviations, deviations)), graph_.scalar(windows_.own_spread));
    spread_ = graph_.op("Sqrt", {op("Add", own, graph_.floats(usual, {std::ssize(usual)}))});
    level_ = graph_.pick(values, {-1}, 0);
    return op("Div", op("Sub", values, level_), spread_);
  }

  /// From the input "time", in seconds since 1970.
  Value phase(double season) {
    const Value time = graph_.unsqueeze(graph_.input("time", float64, {windows_.window, "batch"}), {2});
    const Value within = graph_.op("Mod", {time, graph_.doubles({&season, 1})}, {{"fmod", 1}});
    const double rate = 2 * std::numbers::pi / season;
    return graph_.cast(op("Mul", within, graph_.doubles({&rate, 1})), float32);
  }

  Graph& graph_;
  const detail::Preprocessing& stated_;
  const detail::Windows& windows_;
  Value level_, spread_;
};

}  // namespace

void add_task(Graph& graph, const Model& model, const detail::Preprocessing& preprocessing) {
  TaskGraph task(graph, preprocessing);
  Fields fields;
  for (const detail::Field& field : preprocessing.fields) fields[field.name] = task.field(field);
  graph.output(task.answer(add_layers(graph, model, fields)));
}

}  // namespace trainer::onnx
