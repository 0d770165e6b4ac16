#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <trainer/dataset.hpp>

#include "common/features.hpp"

namespace trainer::internal {

/// A file's series, shared by the parts that are cut from it.
struct Series {
  /// The data has the model's ids for categories. `first_release` standardises its targets, fills their first
  /// gaps with the mean, and takes phases in UTC.
  Series(SequenceData encoded, Preprocessing stated, bool first_release);

  SequenceData data;  ///< `preprocessing.targets` turns its targets into the file's.
  Preprocessing preprocessing;
  bool follows_first_release;
  FeatureTables tables;
  Tensor history;         ///< As data.targets, with gaps filled from the past.
  Tensor changes;         ///< The seasonal ones, if the model takes them.
  Tensor numbers, ahead;  ///< The input columns of numbers, and of those, the ones known in advance.
};

/// Windows over series, with the fields that the preprocessing states. "target" is the targets' future,
/// [1, batch, horizon * targets], in the terms of the model's output.
class ForecastWindows final : public Examples {
 public:
  /// A window ends before `row`, where its forecast starts.
  struct Origin {
    std::uint32_t sequence;
    std::uint32_t row;
  };

  ForecastWindows(std::shared_ptr<const Series> series, std::vector<Origin> origins);
  /// Every forecast that lies within these rows, one range for each sequence, and has something to go by.
  static std::vector<Origin> origins_in(const Series& series, std::span<const RowRange> rows);

  std::size_t size() const override { return origins_.size(); }
  Batch gather(std::span<const std::size_t> examples, Random* noise) override;

  const Series& series() const { return *series_; }
  Origin origin(std::size_t example) const { return origins_[example]; }
  /// The targets at a step ahead if the last `period` rows repeat.
  const float* repeated(std::size_t example, int step, int period) const;
  /// The forecasts that a model's output stands for, in the terms of the series' history: [horizon, targets,
  /// quantiles]. The quantiles don't cross.
  void decode(std::size_t example, std::span<const float> output, std::vector<double>& forecasts) const;
  /// What an output of 1 adds to the baseline.
  float unit(std::size_t example, std::size_t target) const;
  /// A target's standard deviation within a window, as the root mean square over all windows.
  double usual_spread(std::size_t target) const;

 private:
  /// [examples, columns] each.
  struct Moments {
    std::vector<float> means, deviations;
  };

  /// The row of a window's step. A series too short for the window repeats its first row.
  std::size_t row_at(Origin origin, int step) const;
  void measure_targets();
  Moments measure(const Tensor& table, int steps, bool scales) const;
  float spread(std::size_t example, std::size_t target) const;
  /// With each window's offsets and divisors.
  Gather::Source framed(Features features, Gather::Source source, std::span<const std::size_t> examples,
                        Random* noise) const;
  Tensor future(std::span<const std::size_t> examples) const;

  std::shared_ptr<const Series> series_;
  const detail::Windows& shape_;
  std::size_t targets_;
  std::vector<Origin> origins_;
  // Measured once, since doing so for each batch would take longer than a GPU's step.
  std::vector<double> variances_;    // [examples, targets]
  std::vector<float> mean_changes_;  // likewise
  Moments numbers_, ahead_;
};

}  // namespace trainer::internal
