#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

#include "forecast/series.hpp"

namespace trainer::internal {

Series::Series(SequenceData encoded, Preprocessing stated, bool first_release)
    : data(std::move(encoded)),
      preprocessing(std::move(stated)),
      follows_first_release(first_release),
      tables(preprocessing, data) {
  data.inputs.values = {};
  for (std::size_t i = 0; i < data.targets.width(); ++i)
    preprocessing.targets.means[i] += data.targets.columns[i].offset;
  const auto add = [&](Features features, auto write) {
    tables.set(features, data.starts.back(), preprocessing.width(features), std::bind_front(write, this),
               is_mapped());
  };
  mark_history();
  add(Features::history, &Series::write_history);
  if (preprocessing.windows.period > 1) add(Features::seasonal_changes, &Series::write_changes);
  if (!preprocessing.windows.cycles.empty()) add(Features::phases, &Series::write_phases);
}

RowView Series::truths(RowRange rows) const {
  const std::size_t width = data.targets.width();
  if (!data.targets.mapped) return {data.targets.values.data() + rows.first * width, width};
  std::vector<float> values(rows.size() * width);
  data.targets.copy_rows(rows.first, rows.size(), values.data());
  return {std::move(values), width};
}

void Series::mark_history() {
  constexpr std::size_t spacing = 64;
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const std::size_t start = data.starts[sequence], end = data.starts[sequence + 1];
    for (std::size_t row = start; row < end; row += spacing) {
      for (std::size_t target = 0; target < data.targets.width(); ++target) {
        float value = row > start ? filled(row, target) : data.targets.at(row, target);
        // Until there is a past, the first value stands in.
        for (std::size_t next = row + 1; !follows_first_release && next < end && std::isnan(value); ++next)
          value = data.targets.at(next, target);
        marked_values_.push_back(std::isnan(value) ? 0 : value);
      }
      marked_rows_.push_back(static_cast<std::uint32_t>(row));
    }
  }
}

float Series::filled(std::size_t row, std::size_t target) const {
  const auto mark = std::ranges::upper_bound(marked_rows_, row) - marked_rows_.begin() - 1;
  for (; row > marked_rows_[mark]; --row) {
    if (const float value = data.targets.at(row, target); !std::isnan(value)) return value;
  }
  return marked_values_[mark * data.targets.width() + target];
}

void Series::write_history(const RowTable::Request& request) const {
  const auto first = static_cast<std::size_t>(request.first);
  const RowView values = truths({first, first + request.count});
  for (std::int64_t i = 0; i < request.count; ++i) {
    for (std::size_t target = 0; target < data.targets.width(); ++target)
      request.row(i)[target] = std::isnan(values[i][target]) ? filled(first + i, target) : values[i][target];
  }
}

void Series::write_changes(const RowTable::Request& request) const {
  const std::size_t period = preprocessing.windows.period, first = request.first;
  const std::size_t back = std::min(period, first);
  const RowView history = tables.view(Features::history, {first - back, first + request.count});
  auto next_start = std::ranges::upper_bound(data.starts, first);
  for (std::int64_t i = 0; i < request.count; ++i) {
    while (first + i == *next_start) ++next_start;
    const std::size_t now = back + i, before = first + i < next_start[-1] + period ? now : now - period;
    std::transform(history[now], history[now] + data.targets.width(), history[before], request.row(i),
                   std::minus());
  }
}

void Series::write_phases(const RowTable::Request& request) const {
  for (std::int64_t i = 0; i < request.count; ++i) {
    const std::size_t row = request.first + i;
    const double time = follows_first_release ? data.timeline.times[row] : data.timeline.local(row);
    float* phase = request.row(i);
    for (const double cycle : preprocessing.windows.cycles) {
      const double angle = 2 * std::numbers::pi * std::fmod(time, cycle) / cycle;
      *phase++ = static_cast<float>(std::sin(angle));
      *phase++ = static_cast<float>(std::cos(angle));
    }
  }
}

}  // namespace trainer::internal
