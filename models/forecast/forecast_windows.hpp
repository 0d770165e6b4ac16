#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <trainer/dataset.hpp>

#include "forecast/series.hpp"

namespace trainer::internal {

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
  /// Every forecast that lies within these rows, one range for each sequence, and has a target value before
  /// it and one in its horizon.
  static std::vector<Origin> origins_in(const Series& series, std::span<const RowRange> rows);
  /// Each target's standard deviation within a window, as the root mean square over these windows.
  static std::vector<double> usual_spreads(const Series& series, std::span<const Origin> origins);

  std::size_t size() const override { return origins_.size(); }
  Batch gather(std::span<const std::size_t> examples, Random* noise) override;

  const Series& series() const { return *series_; }
  Origin origin(std::size_t example) const { return origins_[example]; }
  /// The targets' last rows before a forecast, without gaps. To repeat them is a baseline.
  RowView past(std::size_t example, int rows) const;
  /// The targets of a forecast's horizon, as far as the file has those rows.
  RowView truths(std::size_t example) const { return series_->truths(horizon_rows(example)); }
  /// The forecasts that a model's output stands for, in the terms of the series' history: [horizon, targets,
  /// quantiles]. The quantiles don't cross.
  void decode(std::size_t example, std::span<const float> output, std::vector<double>& forecasts) const;
  /// What an output of 1 adds to the baseline.
  float unit(std::size_t example, std::size_t target) const { return frame(example)[target].unit; }
  /// The field "target".
  Tensor future(std::span<const std::size_t> examples) const;

 private:
  /// What a column is relative to in one window. Only a target has a unit.
  struct Scale {
    float offset = 0, divisor = 0, unit = 0;
  };

  /// The scales of the targets, then of the other numbers, then of those known in advance. It is valid until
  /// the next call.
  const Scale* frame(std::size_t example) const;
  void measure(Origin origin, Scale* frame) const;
  RowRange horizon_rows(std::size_t example) const;
  /// With each window's offsets and divisors. `frames` has those of a batch, one after the other.
  Gather::Source framed(Features features, Gather::Source source, std::span<const Scale> frames,
                        Random* noise) const;

  std::shared_ptr<const Series> series_;
  const detail::Windows& shape_;
  std::size_t targets_, numbers_, frame_size_;
  std::vector<Origin> origins_;
  // All frames are measured once, since doing so for each batch would take longer than a GPU's step. They can
  // outweigh the file, so of a mapped one only the last that was asked for is kept.
  mutable std::vector<Scale> frames_;
  mutable std::size_t framed_example_ = SIZE_MAX;
};

}  // namespace trainer::internal
