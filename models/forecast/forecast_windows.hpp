#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <trainer/dataset.hpp>

#include "common/features.hpp"

namespace trainer::internal {

/// A file's standardised series, shared by the parts that are cut from it.
struct Series {
  /// `encoded` has been through the encoder and the targets' scaler.
  Series(SequenceData encoded, Preprocessing stated);

  SequenceData data;
  Preprocessing preprocessing;
  FeatureTables tables;
  Tensor history;  ///< As data.targets, with gaps filled from the past.
  Tensor numbers;  ///< The table of that name, if there is one.
};

/// Windows over series, with the fields that the preprocessing states. "target" is the targets' future, [1,
/// batch, horizon * targets], in the same terms as their history.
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

  ForecastWindows(std::shared_ptr<const Series> series, std::vector<Origin> origins);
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

  std::shared_ptr<const Series> series_;
  std::vector<Origin> origins_;
  std::vector<double> variances_;  // [examples, targets]
  std::vector<float> means_;       // [examples, numbers]
};

}  // namespace trainer::internal
