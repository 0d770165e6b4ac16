#pragma once

#include <span>
#include <vector>

#include "common/encoding.hpp"

// What repeats in series. Only the given rows are looked at, one range for each series.
namespace trainer::internal {

/// The day, the week and the year in seconds, where the rows have several of each and several steps in each.
std::vector<double> find_cycles(const Timeline& timeline, std::span<const RowRange> rows);

/// The steps after which the targets' changes repeat, with the calendar's day, week or year preferred. If
/// none stands out it is the calendar's shortest, or without dates 1.
int find_season(const SequenceData& data, std::span<const RowRange> rows);

/// Whether repeating the last season forecasts clearly better than repeating the last value.
bool season_beats_last_value(const Table& targets, std::span<const RowRange> rows, int season, int horizon);

}  // namespace trainer::internal
