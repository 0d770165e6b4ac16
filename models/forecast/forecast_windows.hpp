#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <trainer/dataset.hpp>

#include "common/encoding.hpp"

namespace trainer::internal {

struct ForecastShape {
  int window = 0;
  int horizon = 0;
  std::vector<double> seasons;  ///< Periods in seconds, such as a day, whose phase is an input.
  std::vector<double> spreads;  ///< For each target, how far it usually strays within a window.
  /// The window's own share in its spread. The rest is the usual one, lest a flat window blow up what
  /// follows.
  double own_spread = 0.9;
};

/// A file's standardised series, shared by the parts that are cut from it.
struct Series {
  /// `encoded` has been through the encoder and the targets' scaler.
  Series(SequenceData encoded, InputEncoder encoder, ForecastShape shape);

  SequenceData data;
  InputEncoder encoder;
  ForecastShape shape;
  std::vector<float> history;  ///< As data.targets, with gaps filled from the past.
  std::vector<float> phases;   ///< [rows, 2 * seasons]
};

/// Windows over series, each made when a batch needs it. "input" is [window, batch, features]: the targets'
/// past, the other columns and the phases. "past" is the targets' past again, [1, batch, window * targets],
/// and "target" their future, [1, batch, horizon * targets]. Values are relative to the window's own level.
class ForecastWindows final : public Examples {
 public:
  /// A window ends before `row`, where its forecast starts.
  struct Origin {
    std::uint32_t sequence;
    std::uint32_t row;
  };
  /// A model's value v stands for level + v * spread.
  struct Frame {
    float level;
    float spread;
  };

  ForecastWindows(std::shared_ptr<const Series> series, std::vector<Origin> origins)
      : series_(std::move(series)), origins_(std::move(origins)) {}
  /// Every forecast that lies within these rows, one range for each sequence, and has something to go by.
  static std::vector<Origin> origins_in(const Series& series, std::span<const RowRange> rows);

  std::size_t size() const override { return origins_.size(); }
  Batch gather(std::span<const std::size_t> examples, Random* noise) override;

  const Series& series() const { return *series_; }
  Origin origin(std::size_t example) const { return origins_[example]; }
  Frame frame(std::size_t example, std::size_t target) const;
  /// A target's standard deviation within a window, as the root mean square over all windows.
  double usual_spread(std::size_t target) const;

 private:
  /// The row of a window's step. A series too short for the window repeats its first row.
  std::size_t row_at(Origin origin, int step) const;
  double variance(std::size_t example, std::size_t target) const;

  std::shared_ptr<const Series> series_;
  std::vector<Origin> origins_;
};

}  // namespace trainer::internal
