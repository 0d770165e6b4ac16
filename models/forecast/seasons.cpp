#include <algorithm>
#include <cmath>
#include <numeric>

#include "forecast/seasons.hpp"

namespace trainer::internal {

namespace {

constexpr double day = 86400;
constexpr std::size_t max_lag = 400;

/// Shows `visit` the `latest` values of up to 64 pairs of series and target, spread evenly over all pairs.
void sample_series(const Table& targets, std::span<const RowRange> rows, std::size_t latest,
                   const auto& visit) {
  constexpr std::size_t max_sampled = 64;
  const std::size_t all = rows.size() * targets.width(), count = std::min(all, max_sampled);
  for (std::size_t i = 0; i < count; ++i) {
    const RowRange& range = rows[i * all / count / targets.width()];
    std::vector<double> values;
    for (std::size_t row = range.end - std::min(range.size(), latest); row < range.end; ++row)
      values.push_back(targets.at(row, i * all / count % targets.width()));
    visit(values);
  }
}

/// The mean over series of their changes' autocorrelation at each lag, and the number of those changes.
std::pair<std::vector<double>, double> autocorrelation(const Table& targets, std::span<const RowRange> rows) {
  std::vector<double> sums(max_lag + 2), series(max_lag + 2);
  double count = 0;
  sample_series(targets, rows, 4000, [&](std::vector<double>& changes) {
    if (changes.size() < 7) return;
    std::adjacent_difference(changes.begin(), changes.end(), changes.begin());
    changes.erase(changes.begin());
    std::ranges::replace_if(changes, [](double change) { return std::isnan(change); }, 0);
    const auto size = static_cast<double>(changes.size());
    const double mean = std::accumulate(changes.begin(), changes.end(), 0.0) / size;
    for (double& change : changes) change -= mean;
    const double squares = std::inner_product(changes.begin(), changes.end(), changes.begin(), 0.0);
    if (squares == 0) return;
    count += size;
    for (std::size_t lag = 1; lag < sums.size() && 3 * (lag - 1) <= changes.size() + 1; ++lag) {
      sums[lag] += std::inner_product(changes.begin() + lag, changes.end(), changes.begin(), 0.0) / squares;
      ++series[lag];
    }
  });
  for (std::size_t lag = 0; lag < sums.size(); ++lag)
    sums[lag] = series[lag] > 0 ? sums[lag] / series[lag] : NAN;
  return {sums, count};
}

/// The calendar's cycles in steps, shortest first.
std::vector<int> calendar_seasons(const Timeline& timeline, std::span<const RowRange> rows) {
  std::vector<int> seasons;
  for (const double cycle : find_cycles(timeline, rows)) {
    const double days = timeline.weekdays_only ? 5.0 / 7 : 1;
    const double steps = timeline.months > 0 ? 12.0 / timeline.months : days * cycle / timeline.step;
    if (steps <= 65'536) seasons.push_back(static_cast<int>(std::lround(steps)));
  }
  return seasons;
}

}  // namespace

std::vector<double> find_cycles(const Timeline& timeline, std::span<const RowRange> rows) {
  double span = 0;
  for (const RowRange& range : rows) {
    if (timeline.dates && range.size() > 0)
      span = std::max(span, timeline.times[range.end - 1] - timeline.times[range.first]);
  }
  std::vector<double> cycles;
  for (const double cycle : {day, 7 * day, 365.2425 * day}) {
    if (span >= 3 * cycle && timeline.step * 3 <= cycle) cycles.push_back(cycle);
  }
  return cycles;
}

int find_season(const SequenceData& data, std::span<const RowRange> rows) {
  const auto [correlation, count] = autocorrelation(data.targets, rows);
  std::vector<int> peaks;
  double highest = 0, lowest = 1;
  for (std::size_t lag = 2; lag <= max_lag; ++lag) {
    // A season's peak follows a trough. Chance alone reaches about three standard errors at some lag.
    const double here = correlation[lag];
    lowest = std::fmin(lowest, correlation[lag - 1]);
    if (here > correlation[lag - 1] && here >= correlation[lag + 1] && lowest < 0 &&
        here > std::max(0.2, 4 / std::sqrt(count))) {
      peaks.push_back(static_cast<int>(lag));
      highest = std::max(highest, here);
    }
  }
  const std::vector<int> calendar = calendar_seasons(data.timeline, rows);
  for (const std::size_t season : calendar) {
    if (peaks.empty() || season > max_lag || correlation[season] >= highest / 2)
      return static_cast<int>(season);
  }
  // The multiples of a season correlate about as well as it does.
  for (const int lag : peaks) {
    if (correlation[lag] >= 0.9 * highest) return lag;
  }
  return 1;
}

bool season_beats_last_value(const Table& targets, std::span<const RowRange> rows, int season, int horizon) {
  // Where it is close, the last value is the better start: a model can add a season to it more easily than it
  // can take the last season's noise away. This margin is about a fifth less error.
  constexpr double least_advantage = 0.1;
  double advantage = 0, series = 0;
  sample_series(targets, rows, 10 * (static_cast<std::size_t>(season) + horizon) + 10'000,
                [&](const std::vector<double>& values) {
                  double last = 0, seasonal = 0;
                  const std::size_t stride = values.size() / 500 * 2 + 1;  // odd, since most seasons are even
                  for (std::size_t origin = season; origin + horizon <= values.size(); origin += stride) {
                    for (int step = 0; step < horizon; ++step) {
                      const double a = std::abs(values[origin + step] - values[origin - 1]);
                      const double b =
                          std::abs(values[origin + step] - values[origin - season + step % season]);
                      if (std::isnan(a + b)) continue;
                      last += a;
                      seasonal += b;
                    }
                  }
                  if (last + seasonal == 0) return;
                  advantage += (last - seasonal) / (last + seasonal);
                  ++series;
                });
  return advantage > least_advantage * series;
}

}  // namespace trainer::internal
