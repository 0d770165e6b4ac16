#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <system_error>
#include <utility>

#include <trainer/detail/messages.hpp>

#include "common/splits.hpp"
#include "forecast/history.hpp"

namespace trainer::internal {

using Counts = std::vector<std::size_t>;

namespace {

/// The rows of `earlier` that lead up to a series.
RowRange rows_before(const SequenceData& earlier, const SequenceData& data, std::size_t sequence) {
  const bool named = !earlier.ids.empty() && !data.ids.empty();
  const int match = named ? earlier.ids.find(data.ids[static_cast<int>(sequence)])
                    : earlier.sequences() == data.sequences() ? static_cast<int>(sequence)
                                                              : Vocabulary::absent;
  const std::vector<double>& times = earlier.timeline.times;
  if (match < 0 || data.length(sequence) == 0 || times.empty() != data.timeline.times.empty()) return {};
  const RowRange all = rows_of(earlier, match);
  const std::size_t start = data.starts[sequence];
  if (times.empty()) {
    bool repeats = data.length(sequence) >= all.size() && data.targets.width() > 0;
    for (std::size_t i = 0; repeats && i < all.size(); ++i) {
      const double old = earlier.targets.value(all.first + i, 0), now = data.targets.value(start + i, 0);
      repeats = !(std::abs(old - now) > 1e-6 * std::abs(old));
    }
    return repeats ? RowRange() : all;
  }
  const double first = data.timeline.times[start];
  const std::size_t end =
      std::lower_bound(times.begin() + all.first, times.begin() + all.end, first) - times.begin();
  if (end == all.first) return {};
  double gap = earlier.timeline.after(times[end - 1], 1) - times[end - 1];
  for (std::size_t row = all.first + 1; row < all.end; ++row)
    gap = std::max(gap, times[row] - times[row - 1]);
  return first - times[end - 1] <= gap + earlier.timeline.step / 2 ? RowRange{all.first, end} : RowRange();
}

/// Appends rows of a table to one whose columns may have other offsets and categories.
void append(const Table& from, RowRange rows, Table& to) {
  for (std::size_t row = rows.first; row < rows.end; ++row) {
    for (std::size_t i = 0; i < to.width(); ++i) {
      Column& column = to.columns[i];
      const double value = from.width() > 0 ? from.value(row, i) : NAN;
      if (std::isnan(value) || (from.columns[i].categories.empty() && !column.categories.empty())) {
        to.values.push_back(NAN);
      } else if (from.columns[i].categories.empty()) {
        to.values.push_back(static_cast<float>(value - column.offset));
      } else {
        to.values.push_back(
            static_cast<float>(column.categories.add(from.columns[i].categories[static_cast<int>(value)])));
      }
    }
  }
}

void append(const Timeline& from, RowRange rows, bool has_offsets, Timeline& to) {
  for (std::size_t row = rows.first; row < rows.end && !from.times.empty(); ++row) {
    to.times.push_back(from.times[row]);
    if (has_offsets) to.utc_offsets.push_back(from.utc_offsets.empty() ? 0 : from.utc_offsets[row]);
  }
}

/// Adds the number of rows that a series gains to its entry in `added`: `most` at most.
void prepend_history(const SequenceData& earlier, SequenceData& data, Counts& added, std::size_t most) {
  if (earlier.inputs.width() != data.inputs.width()) return;
  if (data.targets.width() > 0 && earlier.targets.width() != data.targets.width()) return;
  std::vector<RowRange> before;
  before.reserve(data.sequences());
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const RowRange rows = rows_before(earlier, data, sequence);
    before.push_back({rows.end - std::min(rows.size(), most), rows.end});
  }
  if (std::ranges::all_of(before, [](RowRange rows) { return rows.size() == 0; })) return;

  Table inputs{earlier.inputs.columns}, targets{earlier.targets.columns};
  // A few rows can't show that the steps are months or weekdays.
  Timeline timeline =
      earlier.timeline.times.size() >= data.timeline.times.size() ? earlier.timeline : data.timeline;
  timeline.times.clear();
  timeline.utc_offsets.clear();
  const bool has_offsets = !earlier.timeline.utc_offsets.empty() || !data.timeline.utc_offsets.empty();
  std::vector<std::uint32_t> starts{0};
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (const auto& [from, rows] :
         {std::pair(&earlier, before[sequence]), std::pair(&std::as_const(data), rows_of(data, sequence))}) {
      append(from->inputs, rows, inputs);
      append(from->targets, rows, targets);
      append(from->timeline, rows, has_offsets, timeline);
    }
    starts.push_back(targets.rows());
    added[sequence] += before[sequence].size();
  }
  data.inputs = std::move(inputs);
  data.targets = std::move(targets);
  data.timeline = std::move(timeline);
  data.starts = std::move(starts);
  data.file_rows.clear();
}

}  // namespace

SequenceData SeriesFiles::read(Source source, Labels labels, bool quietly) const {
  if (source.options.future.empty()) {
    const std::vector<InputColumn> columns = encoder.columns();
    for (const std::int64_t column : shape.future) source.options.future.push_back(columns[column].name);
  }
  SequenceData data = open_sequences(source.name, encoder.options_for(source.options), labels);
  for (const std::string& warning : data.warnings) {
    if (!quietly) context.log(LogLevel::warning, warning);
  }
  if (data.starts.back() * (data.inputs.width() + data.targets.width()) <= max_loaded_values) {
    data.inputs.load();
    data.targets.load();
  }
  return data;
}

SequenceData SeriesFiles::read_training_file(const TrainJob& job) const {
  const std::string& history = job.reading.history;
  SequenceData first = read({history.empty() ? job.data.string() : history, job.reading}, Labels::required);
  if (history.empty()) return first;
  first.options.whiten = false;
  SequenceData data = read({job.data, InputEncoder(first, {}).options_for(job.reading)}, Labels::required);
  Counts added(data.sequences());
  prepend_history(first, data, added, SIZE_MAX);
  require<DataError>(data.sequences() - std::ranges::count(added, 0) >= first.sequences(), job.data,
                     " doesn't continue every series of ", history, "; put all rows to train on in one file");
  return data;
}

std::vector<SequenceData> SeriesFiles::read_history(const Source& source, bool wanted) const {
  if (!source.options.history.empty())
    return {read({source.options.history, source.options}, Labels::required)};
  std::vector<SequenceData> earlier;
  for (auto file = source.training_files.rbegin(); wanted && file != source.training_files.rend(); ++file) {
    try {
      if (std::error_code absent; std::filesystem::is_regular_file(*file, absent))
        earlier.push_back(read({*file, source.options}, Labels::required, true));
    } catch (const DataError& error) {
      context.log(LogLevel::warning, concat("the training file gives no history: ", error.what()));
    }
  }
  return earlier;
}

Counts SeriesFiles::take_history(SequenceData& data, const std::vector<SequenceData>& earlier,
                                 const std::string& file) const {
  Counts added(data.sequences());
  for (const SequenceData& history : earlier) {
    // The joined rows are held in memory, so a file that was too large for that gives only its latest.
    const std::size_t width = history.inputs.width() + history.targets.width();
    const std::size_t latest = max_loaded_values / 16 / std::max<std::size_t>(width * data.sequences(), 1);
    prepend_history(history, data, added,
                    history.targets.mapped ? std::max<std::size_t>(latest, shape.context()) : SIZE_MAX);
  }
  if (const std::size_t count = added.size() - std::ranges::count(added, 0); count > 0)
    context.log(LogLevel::info, concat(file, " continues ", count,
                                       " series of the data before it, which gives their history"));
  return added;
}

}  // namespace trainer::internal
