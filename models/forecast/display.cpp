#include <algorithm>

#include <trainer/detail/messages.hpp>

#include "common/sequence_task.hpp"
#include "forecast/display.hpp"
#include "forecast/scores.hpp"

namespace trainer::internal {

namespace {

constexpr std::size_t max_plots = 4;

bool is_named(const SequenceData& data) { return data.sequences() > 1 || !data.ids.empty(); }

double in_file_units(const ForecastWindows& windows, std::size_t example, std::size_t target, double value) {
  const detail::Scale& scale = windows.series().preprocessing.targets;
  return narrowed(value * scale.deviations[target] + scale.means[target],
                  windows.unit(example, target) * scale.deviations[target]);
}

}  // namespace

std::vector<Predictions::Name> forecast_names(const Preprocessing& preprocessing) {
  std::vector<Predictions::Name> names;
  for (const std::string& target : preprocessing.targets.names) {
    names.push_back({target, true});
    for (const double level : preprocessing.windows.quantiles) names.push_back({concat(target, "_q", level)});
  }
  return names;
}

ForecastRows::ForecastRows(const ForecastWindows& windows, bool backtest, Predictions& out)
    : windows_(windows), backtest_(backtest), out_(out) {
  const Series& series = windows.series();
  Predictions::Header header{.values = forecast_names(series.preprocessing)};
  if (is_named(series.data)) header.keys = id_names(series.data);
  header.keys.push_back(step_name(series.data));
  if (backtest) {
    header.keys.push_back({"cutoff"});
    for (const std::string& target : series.preprocessing.targets.names)
      header.values.push_back({target + "_actual"});
  }
  out.start(std::move(header));
}

void ForecastRows::add(std::size_t example, std::span<const double> forecasts, int steps) const {
  const SequenceData& data = windows_.series().data;
  const detail::Windows& shape = windows_.series().preprocessing.windows;
  const std::size_t targets = data.targets.width(), levels = forecasts.size() / shape.horizon / targets;
  const auto [sequence, row] = windows_.origin(example);
  for (int step = 0; step < steps; ++step) {
    std::vector<Json> keys = is_named(data) ? id_cells(data, sequence) : std::vector<Json>();
    // Where the file has the row, its time is better than a guess at it.
    const std::size_t known = std::min<std::size_t>(row + step, data.starts[sequence + 1] - 1);
    keys.push_back(step_cell(data, sequence, known, static_cast<int>(row + step - known)));
    if (backtest_) keys.push_back(step_cell(data, sequence, row - 1));
    std::vector<double> values;
    for (std::size_t target = 0; target < targets; ++target) {
      const double* quantiles = &forecasts[(step * targets + target) * levels];
      values.push_back(in_file_units(windows_, example, target, quantiles[shape.median()]));
      for (std::size_t i = 0; i < shape.quantiles.size(); ++i)
        values.push_back(in_file_units(windows_, example, target, quantiles[i]));
    }
    for (std::size_t target = 0; backtest_ && target < targets; ++target)
      values.push_back(in_file_units(windows_, example, target, data.targets.at(row + step, target)));
    out_.row(sequence, keys, {}, values);
  }
}

ForecastPlots::ForecastPlots(const ForecastWindows& windows, int season)
    : windows_(windows), season_(season) {
  const SequenceData& data = windows.series().data;
  const Preprocessing& stated = windows.series().preprocessing;
  const std::size_t targets = std::min(data.targets.width(), max_plots);
  const int horizon = stated.windows.horizon;
  for (std::size_t example = 0; example < windows.size() && plots.size() + targets <= max_plots; ++example) {
    const ForecastWindows::Origin origin = windows.origin(example);
    if (example + 1 < windows.size() && windows.origin(example + 1).sequence == origin.sequence) continue;
    ends_.push_back(origin);
    for (std::size_t target = 0; target < targets; ++target) {
      plots.push_back({.title = concat(is_named(data) ? series_name(data, origin.sequence) + ": " : "",
                                       stated.targets.names[target], ", forecast anew every ", horizon,
                                       horizon == 1 ? " step" : " steps"),
                       .x_title = data.timeline.times.empty() ? "row" : "time",
                       .lines = {{"actual"}, {"forecast"}, {season > 1 ? "last season" : "last value"}}});
      if (const auto& levels = stated.windows.quantiles; levels.size() > 1)
        plots.back().band.name = concat("quantiles ", levels.front(), " to ", levels.back());
    }
  }
}

void ForecastPlots::add(std::size_t example, std::span<const double> forecasts) {
  const SequenceData& data = windows_.series().data;
  const detail::Windows& shape = windows_.series().preprocessing.windows;
  const auto [sequence, row] = windows_.origin(example);
  const auto end = std::ranges::find(ends_, sequence, &ForecastWindows::Origin::sequence);
  if (end == ends_.end() || (end->row - row) % shape.horizon != 0 || end->row - row > 300) return;
  const std::size_t targets = data.targets.width(), levels = forecasts.size() / shape.horizon / targets,
                    shown = plots.size() / ends_.size();
  const RowView season = windows_.past(example, season_);
  for (std::size_t target = 0; target < shown; ++target) {
    Plot& plot = plots[(end - ends_.begin()) * shown + target];
    const auto shown_value = [&](double value) { return in_file_units(windows_, example, target, value); };
    for (int step = 0; step < std::min(shape.horizon, 500); ++step) {
      const auto quantiles = forecasts.subspan((step * targets + target) * levels, levels);
      plot.x.push_back(row + step - data.starts[sequence] + 1);
      if (!data.timeline.times.empty()) plot.x_labels.push_back(data.timeline.label(row + step));
      plot.lines[0].y.push_back(shown_value(data.targets.at(row + step, target)));
      plot.lines[1].y.push_back(shown_value(quantiles[shape.median()]));
      plot.lines[2].y.push_back(shown_value(season[step % season_][target]));
      if (levels == 1) continue;
      plot.band.low.push_back(shown_value(quantiles.front()));
      plot.band.high.push_back(shown_value(quantiles.back()));
    }
  }
}

}  // namespace trainer::internal
