#include <algorithm>
#include <utility>
#include <vector>

#include <trainer/detail/messages.hpp>

#include "forecast/seasons.hpp"
#include "forecast/shape.hpp"

namespace trainer::internal {

using detail::Json;

ForecastShape::ForecastShape(const Json& state, bool first_release)
    : Windows{state["window"].as<int>(), state["horizon"].as<int>(),
              state["seasons"].as<std::vector<double>>(), state["spreads"].as<std::vector<double>>(),
              state["own_spread"].as<double>()} {
  if (first_release) return;
  season = state["season"].as<int>();
  period = state["period"].as<int>();
  scales_numbers = state["scales_numbers"].as<bool>();
  future = state["future"].as<std::vector<std::int64_t>>();
}

Json ForecastShape::state(bool first_release) const {
  Json state = Json().set("window", window).set("horizon", horizon).set("seasons", cycles);
  state.set("spreads", spreads).set("own_spread", own_spread);
  if (!first_release)
    state.set("season", season)
        .set("period", period)
        .set("scales_numbers", scales_numbers)
        .set("future", future);
  return state;
}

void ForecastShape::choose(const SequenceData& data, const DataOptions& options,
                           std::span<const RowRange> training, bool is_settled, bool first_release) {
  const auto longest = static_cast<std::int64_t>(std::ranges::max(training, {}, &RowRange::size).size());
  const std::vector<std::string>& known = data.options.future;
  if (options.window != 0) window = options.window;
  if (options.season != 0) season = options.season;
  if (season == 0) season = find_season(data, training);
  const bool chooses_window = window == 0;
  if (chooses_window) window = 1;
  check(data.targets.width());
  if (!is_settled) cycles = find_cycles(data.timeline, training);
  const bool chooses = !is_settled && !first_release;
  const bool seasonal =
      chooses && season > 1 && season_beats_last_value(data.targets, training, season, horizon);

  if (chooses_window) {
    const int months = data.timeline.months;
    int wanted =
        std::max(months > 0 ? std::max(24 / months, 8) : 48, std::min(horizon * (months > 0 ? 2 : 4), 512));
    if (seasonal) wanted = std::max(wanted, std::min(7 * season, 512));  // of hours, that is a week
    window = static_cast<int>(std::clamp<std::int64_t>(longest / 4, 2, wanted));
    if (!known.empty()) window = std::max(window, horizon);
  } else if (longest < window + horizon) {
    throw DataError(concat("the training part has no series of ", window + horizon,
                           " rows; lower --window or --horizon, or give more rows"));
  }
  if (seasonal && longest >= window + 2 * season + horizon) period = season;
  // Several series have no usual spread in common.
  if (!is_settled && (first_release || data.sequences() == 1)) own_spread = 0.9;
  if (chooses && !known.empty() && data.sequences() == 1) {
    // An event's effect then has one size, also after a window without such an event.
    own_spread = 0;
    period = 1;
  }
  if (chooses) scales_numbers = data.sequences() > 1;
  check(data.targets.width());
  if (known.empty()) return;

  require(!first_release, "a model of release 0.1 can't take --future; train a new one");
  require(window >= horizon, "with --future, --window must be at least --horizon");
  future.clear();
  for (std::int64_t column = 0; column < std::ssize(data.inputs.columns); ++column) {
    if (std::ranges::count(known, data.inputs.columns[column].name) > 0) future.push_back(column);
  }
}

void ForecastShape::check(std::size_t targets) const {
  constexpr std::size_t max_values = 1 << 24;  // of a window or a horizon, over all targets
  const auto most = static_cast<int>(std::min<std::size_t>(max_forecast_steps, max_values / targets));
  for (const auto& [option, steps] :
       {std::pair("--window", window), std::pair("--horizon", horizon),
        std::pair("--season", season != 0 ? season : 1), std::pair("the period", period)}) {
    require_range(option, steps, 1, most);
  }
}

// The head also sees the targets' past and the inputs known in advance, since what is linear in them, as most
// of a season is, needn't pass through the recurrent state.
Preprocessing ForecastShape::preprocessing(const InputEncoder& encoder, const Scaler& targets,
                                           std::vector<double> levels, bool first_release) const {
  using enum Features;
  Preprocessing all =
      encoder.preprocessing({history, numbers, categories, future_numbers, future_categories, phases});
  all.targets = static_cast<const detail::Scale&>(targets);
  all.windows = static_cast<const Windows&>(*this);
  if (!first_release) {  // each window scales itself
    std::ranges::fill(all.targets.means, 0);
    std::ranges::fill(all.targets.deviations, 1);
  }
  if (!levels.empty()) levels.push_back(0.5);
  std::ranges::sort(levels);
  levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
  all.windows.quantiles = std::move(levels);

  if (period > 1) all.fields[0].features.push_back(seasonal_changes);
  const detail::Field known{
      "future", {future_numbers, future_categories}, std::min(window, horizon + period)};
  if (first_release || fits_head(all, past())) all.fields.push_back(past());
  if (!future.empty() && fits_head(all, known)) all.fields.push_back(known);
  return all;
}

std::int64_t output_width(const Preprocessing& stated) {
  return stated.windows.horizon * std::ssize(stated.targets.names) *
         std::max<std::int64_t>(std::ssize(stated.windows.quantiles), 1);
}

bool fits_head(const Preprocessing& stated, detail::Field field) {
  constexpr std::int64_t max_weights = 1 << 22;
  const std::int64_t steps = std::exchange(field.flat_steps, 0);
  return steps * stated.width(field) <= max_weights / output_width(stated);
}

}  // namespace trainer::internal
