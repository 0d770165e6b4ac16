#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <trainer/detail/export.hpp>

// What a ready task does to numbers on their way into its model and out of it. A task states this once, and
// its data sets, its streams and the ONNX export follow the statement.
namespace trainer::detail {

/// A column's standardised value is (value - mean) / deviation.
struct Scale {
  std::vector<std::string> names;
  std::vector<double> means;
  std::vector<double> deviations;  ///< 1 for a constant column.

  std::size_t width() const { return names.size(); }
};

/// How a forecast sees its series.
struct Windows {
  int window = 0;  ///< 0 for the tasks that read whole sequences.
  int horizon = 0;
  std::vector<double> cycles{};  ///< Periods in seconds, such as a day, whose phase is an input.
  /// If there are any, each target's usual spread within a window. A window's squared spread is then its own
  /// and the usual one, mixed in these shares.
  std::vector<double> spreads{};
  double own_spread = 1;
  /// A forecast is the value this many steps before, or a multiple of that, plus the model's output in units
  /// of the window's spread (for 1) or of its mean absolute seasonal change.
  int period = 1;
  bool scales_numbers = false;  ///< Whether a window's other columns are divided by their deviation in it.
  std::vector<std::int64_t> future{};  ///< The columns that are known in advance.
  std::vector<double> quantiles{};     ///< Ascending, with the median; empty for one value a target.

  std::size_t median() const {
    return quantiles.empty() ? 0 : std::ranges::find(quantiles, 0.5) - quantiles.begin();
  }
  /// The rows that a forecast reads.
  int context() const { return window + (period > 1 ? period : 0); }
};

/// Keep a constant window from dividing by zero: the least spread, and what is added to a column's variance.
inline constexpr float least_spread = 1e-30F;
inline constexpr float least_variance = 1e-6F;

/// Inputs known in advance are magnified, so that the head learns them before it learns the past by heart.
inline constexpr float future_gain = 4;

/// Kinds of adjacent features.
enum class Features {
  numbers,            ///< Standardised and perhaps whitened. In a window, less their mean over it.
  categories,         ///< One-hot, column after column.
  changes,            ///< Of the numbers since the step before, over their usual change. 0 at the first step.
  history,            ///< The targets in a window, less their last value, over their spread in it.
  phases,             ///< The sine and cosine of each cycle's phase.
  seasonal_changes,   ///< Of the targets since a period before, over their mean absolute value in the window.
  future_numbers,     ///< A horizon later; as `numbers`, but over the window and the horizon together.
  future_categories,  ///< A horizon later.
};

/// A field of the model's batches.
struct Field {
  std::string name;
  std::vector<Features> features;
  int flat_steps = 0;  ///< If not 0, the last so many steps of the window side by side, as one.
};

struct TRAINER_API Preprocessing {
  Scale columns;
  std::vector<int> categories;   ///< How many each column has; 0 for a column of numbers.
  std::vector<float> whitening;  ///< [numbers, numbers], or empty.
  double usual_change = 1;
  Scale targets;  ///< Empty if the model gives scores.
  Windows windows;
  std::vector<Field> fields;  ///< None for a model that takes ids.

  /// The input columns that these features come from.
  std::vector<std::int64_t> columns_of(Features features) const;
  int width(Features features) const;
  int width(const Field& field) const;
};

}  // namespace trainer::detail
