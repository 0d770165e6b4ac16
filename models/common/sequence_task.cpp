#include <algorithm>
#include <charconv>
#include <cmath>

#include <trainer/detail/messages.hpp>

#include "common/sequence_task.hpp"

namespace trainer::internal {

namespace {

/// What to take from a column so that floats keep its differences; 0 if they do so anyway.
double offset_of(std::span<const Sample> samples, std::size_t column, std::size_t width) {
  double lowest = NAN, highest = NAN;
  for (const Sample& sample : samples) {
    for (std::size_t i = column; i < sample.values.size(); i += width) {
      lowest = std::fmin(lowest, sample.values[i]);
      highest = std::fmax(highest, sample.values[i]);
    }
  }
  return std::abs(lowest) > 1024 * (highest - lowest) ? lowest : 0;
}

}  // namespace

SequenceData SequenceTask::read_file(const Source& source, std::string_view task, Labels labels) const {
  DataOptions options = source.options;
  // A task that was inferred is left open, so that the reader infers it again and warns if that was a guess.
  if (restored() || !options.task.empty()) options.task = task;
  SequenceData data = open_sequences(source.name, encoder.options_for(std::move(options)), labels);
  warn(data.warnings);
  data.targets.load();
  if (data.inputs.rows() * data.inputs.width() <= max_loaded_values) data.inputs.load();
  return data;
}

SequenceData SequenceTask::read_encoded(const Source& source, Labels labels, std::string_view task) const {
  if (!source.samples.empty()) return data_of(source.samples);
  SequenceData data = read_file(source, task, labels);
  warn(encoder.adopt(data.inputs, source.name));
  return data;
}

SequenceData SequenceTask::data_of(std::span<const Sample> samples) const {
  constexpr double last_time = 2.5e11;  // in the year 9892
  const std::vector<InputColumn> columns = inputs();
  const std::size_t width = columns.size(), targets = width - encoder.width();
  SequenceData data;
  std::vector<int> categories;
  for (std::size_t i = 0; i < width; ++i) {
    (i < targets ? data.targets : data.inputs).columns.push_back({columns[i].name});
    categories.push_back(static_cast<int>(columns[i].categories.size()));
  }
  if (width == 0) data.options.text = "text";
  data.timeline.dates = !preprocessing().windows.cycles.empty();

  for (const Sample& sample : samples) {
    if (!sample.words.empty() || (width == 0 ? !sample.values.empty() : !sample.text.empty()))
      throw InvalidArgument(width == 0 ? "the model takes Sample::text" : "the model takes Sample::values");
    const std::size_t steps = width == 0 ? sample.text.size() : sample.values.size() / width;
    require(width == 0 || (steps != 0 && steps * width == sample.values.size()),
            "a sample needs one or more rows of ", width, " values, not ", sample.values.size(), " values");
    require(data.starts.back() + steps <= INT32_MAX,
            "the samples have over 2^31 steps; give fewer at a time");
    const auto is_time = [&](double time) { return std::abs(time) < last_time; };
    require(
        !data.timeline.dates || (sample.times.size() == steps && std::ranges::all_of(sample.times, is_time)),
        "the model was trained with dates, so each of the ", steps,
        " rows needs its time in seconds since 1970");
    check_rows(sample.values, categories);
    if (data.timeline.dates)
      data.timeline.times.insert(data.timeline.times.end(), sample.times.begin(), sample.times.end());
    data.text += sample.text;
    data.starts.push_back(data.starts.back() + steps);
  }
  data.targets.values.resize(data.starts.back() * targets);
  data.inputs.values.resize(data.starts.back() * (width - targets));
  for (std::size_t i = 0; i < width; ++i) {
    Table& table = i < targets ? data.targets : data.inputs;
    std::size_t at = i < targets ? i : i - targets;
    const double offset = table.columns[at].offset = categories[i] > 0 ? 0 : offset_of(samples, i, width);
    for (const Sample& sample : samples) {
      for (std::size_t from = i; from < sample.values.size(); from += width, at += table.width())
        table.values[at] = static_cast<float>(sample.values[from] - offset);
    }
  }
  return data;
}

void SequenceTask::encode_training_file(SequenceData& data, std::span<const RowRange> training,
                                        const std::string& file) {
  if (!restored()) encoder = InputEncoder(data, training);
  warn(encoder.adopt(data.inputs, file));
  const auto note = [&](const char* role, const std::vector<std::string>& names) {
    const std::string list = concat(std::span(names).first(std::min<std::size_t>(names.size(), 20)));
    if (!list.empty())
      findings.emplace_back(role,
                            names.size() > 20 ? concat(list, " and ", names.size() - 20, " more") : list);
  };
  const DataOptions& roles = data.options;
  note("format", {roles.format});
  note("target", roles.target);
  note("features", encoder.preprocessing().columns.names);
  note("future", roles.future);
  note("text", {roles.text});
  note("id", {roles.id});
  note("time", roles.time);
}

int SequenceTask::epochs_for(double updates, std::size_t examples, int batch, int least, int most) const {
  const double batches =
      std::ceil(static_cast<double>(examples) / (settings().batch > 0 ? settings().batch : batch));
  return static_cast<int>(std::clamp<double>(std::round(updates / batches), least, most));
}

int SequenceTask::input_width() const {
  const Preprocessing stated = preprocessing();
  return stated.width(stated.fields.at(0));
}

std::vector<Predictions::Name> id_names(const SequenceData& data) {
  if (data.id_columns.empty()) return {{"sequence"}};
  return users_names(transformed(data.id_columns, &IdColumn::name));
}

std::vector<Json> id_cells(const SequenceData& data, std::size_t sequence) {
  if (data.id_columns.empty()) return {Json(sequence + 1)};
  return transformed(data.id_columns, [&](const IdColumn& column) { return Json(column.values[sequence]); });
}

Predictions::Name step_name(const SequenceData& data) {
  if (data.timeline.times.empty()) return {"step"};
  return data.options.time.size() == 1 ? Predictions::Name{data.options.time[0], true}
                                       : Predictions::Name{"time"};
}

Json step_cell(const SequenceData& data, std::size_t sequence, std::size_t row, int ahead) {
  if (data.timeline.times.empty()) return row - data.starts[sequence] + ahead + 1;
  const std::string text = data.timeline.label(row, ahead);
  if (data.timeline.dates) return text;
  double time = 0;
  std::from_chars(text.data(), text.data() + text.size(), time);
  return time == std::floor(time) && std::abs(time) < 9e18 ? Json(static_cast<std::int64_t>(time))
                                                           : Json(time);
}

}  // namespace trainer::internal
