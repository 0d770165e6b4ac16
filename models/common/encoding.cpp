#include <algorithm>
#include <cmath>

#include <trainer/detail/messages.hpp>
#include <trainer/linalg.hpp>

#include "common/encoding.hpp"

namespace trainer::internal {

using detail::Json;
using Names = std::vector<std::string>;

namespace {

constexpr std::size_t max_whitened = 2048;

void for_each_row(std::span<const RowRange> ranges, const auto& visit) {
  for (const RowRange& range : ranges) {
    for (std::size_t row = range.first; row < range.end; ++row) visit(row);
  }
}

/// The options that say which column does what. How the file is spelled is found anew for each file.
void for_each_role(const auto& visit) {
  visit("target", &DataOptions::target);
  visit("features", &DataOptions::features);
  visit("ignore", &DataOptions::ignore);
  visit("time", &DataOptions::time);
  visit("missing", &DataOptions::missing);
  visit("categories", &DataOptions::categories);
  visit("id", &DataOptions::id);
  visit("text", &DataOptions::text);
  visit("format", &DataOptions::format);
  visit("task", &DataOptions::task);
}

DataOptions roles_in(DataOptions options) {
  if (options.format == "table") {
    // Another file's further columns must not be taken up.
    if (options.features.empty() && options.text.empty()) options.features = options.target;
    if (options.time.empty()) options.time = {"none"};
    if (options.id.empty()) options.id = "none";
    options.ignore.clear();
  }
  if (options.format != "ucr") options.format.clear();
  if (options.target.size() == 1 && options.target[0].ends_with(".npy")) options.target.clear();
  return options;
}

}  // namespace

Scaler::Scaler(const Table& table, std::span<const RowRange> training) {
  means = deviations = std::vector<double>(table.width());
  std::vector<double> counts(table.width());
  for_each_row(training, [&](std::size_t row) {
    for (std::size_t i = 0; i < table.width(); ++i) {
      const double value = table.value(row, i);
      if (std::isnan(value)) continue;
      const double change = value - means[i];
      means[i] += change / ++counts[i];
      deviations[i] += change * (value - means[i]);
    }
  });
  for (std::size_t i = 0; i < table.width(); ++i) {
    names.push_back(table.columns[i].name);
    deviations[i] = deviations[i] > 0 ? std::sqrt(deviations[i] / counts[i]) : 1;
  }
}

Scaler::Scaler(const Json& state)
    : Scale{state["names"].as<Names>(), state["means"].as<std::vector<double>>(),
            state["deviations"].as<std::vector<double>>()} {
  require<DataError>(means.size() == width() && deviations.size() == width(),
                     "its columns and their scales don't agree");
}

Json Scaler::state() const {
  return Json().set("names", names).set("means", means).set("deviations", deviations);
}

void Scaler::check(const Table& table, const std::string& file) const {
  require<DataError>(table.width() == width(), file, " has ", table.width(), " columns where the model has ",
                     width(), " (", std::span(names).first(std::min<std::size_t>(width(), 20)),
                     "); give it the columns of the training data");
}

void Scaler::apply(Table& table, const std::string& file) const {
  check(table, file);
  for (std::size_t i = 0; i < table.values.size(); ++i)
    table.values[i] = standardised(*this, i % width(), table.values[i] + table.columns[i % width()].offset);
  for (Column& column : table.columns) column.offset = 0;
}

bool Scaler::differs_from(const Table& table) const {
  return !std::ranges::equal(names, table.columns, {}, {}, &Column::name);
}

InputEncoder::InputEncoder(const SequenceData& data, std::span<const RowRange> training)
    : roles_(roles_in(data.options)), scaler_(data.inputs, training), categories_(data.inputs.width()) {
  for (std::size_t i = 0; i < categories_.size(); ++i) {
    const Vocabulary& all = data.inputs.columns[i].categories;
    if (all.empty()) continue;
    for_each_row(training, [&](std::size_t row) {
      if (const float id = data.inputs.at(row, i); !std::isnan(id))
        categories_[i].add(all[static_cast<int>(id)]);
    });
    if (categories_[i].empty()) categories_[i].add("");
  }
  if (data.options.whiten) learn_whitening(data.inputs, training);
}

InputEncoder::InputEncoder(const Json& state)
    : scaler_(state["columns"]), whitening_(state["whitening"].as<std::vector<float>>()) {
  for_each_role([&]<class T>(const char* name, T DataOptions::* member) {
    roles_.*member = state["reading"][name].as<T>();
  });
  for (const Names& names : state["categories"].as<std::vector<Names>>()) categories_.emplace_back(names);
  const std::size_t numbers = std::ranges::count_if(categories_, &Vocabulary::empty);
  require<DataError>(
      categories_.size() == scaler_.width() && (whitening_.empty() || whitening_.size() == numbers * numbers),
      "its columns, categories and whitening don't agree");
}

Json InputEncoder::state() const {
  Json reading;
  for_each_role([&](const char* name, auto member) { reading.set(name, roles_.*member); });
  Json categories = Json::array();
  for (const Vocabulary& names : categories_) categories.push(names.words());
  return Json()
      .set("reading", reading)
      .set("columns", scaler_.state())
      .set("categories", categories)
      .set("whitening", whitening_);
}

std::vector<InputColumn> InputEncoder::columns() const {
  return transformed(indices(width()),
                     [&](std::size_t i) { return InputColumn{scaler_.names[i], categories_[i].words()}; });
}

detail::Preprocessing InputEncoder::preprocessing(std::vector<detail::Features> input) const {
  detail::Preprocessing all{.columns = scaler_, .whitening = whitening_};
  for (const Vocabulary& names : categories_) all.categories.push_back(names.size());
  if (!input.empty()) all.fields = {{"input", std::move(input)}};
  return all;
}

void InputEncoder::learn_whitening(const Table& inputs, std::span<const RowRange> training) {
  const auto numeric = preprocessing().columns_of(detail::Features::numbers);
  const std::size_t size = numeric.size();
  require(size != 0 && size <= max_whitened, "--whiten takes 1 to ", max_whitened,
          " input columns of numbers, not ", size);
  std::vector<double> covariance(size * size), values(size);
  double rows = 0;
  for_each_row(training, [&](std::size_t row) {
    ++rows;
    for (std::size_t i = 0; i < size; ++i) {
      const std::size_t column = numeric[i];
      const double value = (inputs.value(row, column) - scaler_.means[column]) / scaler_.deviations[column];
      values[i] = std::isnan(value) ? 0 : value;
      for (std::size_t j = 0; j <= i; ++j) covariance[i * size + j] += values[i] * values[j];
    }
  });
  linalg::Solver solver({.placement = linalg::Placement::cpu, .repeatable = true});
  const auto order = static_cast<std::int64_t>(size);
  const auto eigen = solver.symmetric_eigen<double>({covariance.data(), order, order});
  for (std::int64_t component = order - 1; component >= 0; --component) {
    // A component without variance, as of a column that is the sum of two others, is only rounding noise.
    const double variance = eigen.values(component) / rows;
    const double gain = variance > 1e-8 ? 1 / std::sqrt(variance) : 0;
    for (std::int64_t i = 0; i < order; ++i)
      whitening_.push_back(static_cast<float>(gain * eigen.vectors(i, component)));
  }
}

DataOptions InputEncoder::options_for(DataOptions options) const {
  for_each_role([&](const char* /*name*/, auto member) {
    if ((options.*member).empty()) options.*member = roles_.*member;
  });
  return options;
}

std::vector<std::string> InputEncoder::adopt(Table& inputs, const std::string& file) const {
  scaler_.check(inputs, file);
  std::vector<std::string> warnings;
  for (std::size_t i = 0; i < inputs.width(); ++i) {
    const Vocabulary& found = inputs.columns[i].categories;
    if (categories_[i].empty() && !found.empty()) {
      throw DataError(concat(file, ": column \"", inputs.columns[i].name, "\" holds words such as \"",
                             found[0],
                             "\", but held numbers in training; pass --missing if that means no value"));
    }
    std::vector<float> ids;
    if (!categories_[i].empty()) inputs.load();
    for (int id = 0; id < found.size(); ++id) {
      ids.push_back(static_cast<float>(categories_[i].find(found[id])));
      if (ids.back() >= 0 || warnings.size() >= 10) continue;
      warnings.push_back(concat(file, ": training never saw \"", found[id], "\" in column \"",
                                inputs.columns[i].name, "\", so it counts as none of the categories"));
    }
    for (std::size_t row = 0; !categories_[i].empty() && row < inputs.rows(); ++row) {
      float& value = inputs.values[row * inputs.width() + i];
      if (!std::isnan(value)) value = ids.empty() ? NAN : ids[static_cast<std::size_t>(value)];
    }
  }
  return warnings;
}

}  // namespace trainer::internal
