#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/detail/export.hpp>

// What a ready task does to numbers on their way into its model and out of it. A task states this once, and
// its data sets and the ONNX export follow the statement.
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
  std::vector<double> seasons;  ///< Periods in seconds, such as a day, whose phase is an input.
  std::vector<double> spreads;  ///< For each target, how far it usually strays within a window.
  /// The window's own share in its squared spread. The rest is the usual one, lest a flat window blow up what
  /// follows.
  double own_spread = 0.9;
};

/// Kinds of adjacent features.
enum class Features {
  numbers,     ///< Standardised and perhaps whitened. In a window, less their mean over it.
  categories,  ///< One-hot, column after column.
  changes,     ///< Of the numbers since the step before, over their usual change. 0 at the first step.
  history,     ///< The targets in a window, less their last value, over their spread in it.
  phases,      ///< The sine and cosine of each season's phase.
};

/// A field of the model's batches.
struct Field {
  std::string name;
  std::vector<Features> features;
  bool flat = false;  ///< All steps side by side, as one.
};

struct TRAINER_API Preprocessing {
  Scale columns;
  std::vector<int> categories;   ///< How many each column has; 0 for a column of numbers.
  std::vector<float> whitening;  ///< [numbers, numbers], or empty.
  double usual_change = 1;
  /// Empty if the model gives scores. A forecast is first multiplied by the history's spread and added to its
  /// last value.
  Scale targets;
  Windows windows;
  std::vector<Field> fields;  ///< None for a model that takes ids.

  /// The columns of numbers, or of categories.
  std::vector<std::int64_t> columns_of(Features features) const;
  int width(Features features) const;
  int width(const Field& field) const;
};

}  // namespace trainer::detail
