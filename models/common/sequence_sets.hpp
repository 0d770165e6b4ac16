#pragma once

#include <optional>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/detail/window_schedule.hpp>

#include "common/features.hpp"

// Data sets over a file's feature tables.
namespace trainer::internal {

/// Whole sequences, each with a label or a transcript unless they serve for prediction.
class WholeSequences final : public Examples {
 public:
  explicit WholeSequences(FeatureTables tables) : tables_(std::move(tables)) {}

  void add(RowRange rows, const Tensor& target = {});
  double jitter = 0;      ///< The deviation of the noise that training adds.
  bool distorts = false;  ///< Whether training also warps each sequence in time, and shifts and scales it.

  std::size_t size() const override { return spans_.size(); }
  int steps(std::size_t example) const override { return spans_[example].count; }
  Batch gather(std::span<const std::size_t> examples, Random* noise) override;
  Batch largest() override;

 private:
  FeatureTables tables_;
  std::vector<RowSpan> spans_;
  InMemoryDataset targets_;
  std::size_t longest_target_ = 0;
};

/// An example: the rows that the model reads, and among the targets' rows those that count.
struct Stretch {
  RowRange read;
  RowRange scored;
};

/// Stretches in chunks, so that a long one's state carries from batch to batch.
class Chunks final : public Dataset {
 public:
  /// `targets` has a row for each step or for each sequence. Without `steps`, no state is carried, and each
  /// stretch is one chunk.
  Chunks(FeatureTables tables, std::optional<RowTable> targets, bool per_step, std::vector<Stretch> stretches,
         std::optional<int> steps);

  double jitter = 0;  ///< As in WholeSequences.
  /// The deviation of what training adds to each column of numbers, all through a stretch.
  double level_jitter = 0;

  std::size_t start(const Epoch& epoch) override { return schedule_.start(epoch_ = epoch); }
  Batch batch(std::size_t index) override;
  Batch largest() override { return assemble(schedule_.largest(), nullptr); }
  std::vector<InMemoryDataset::Piece> pieces(std::size_t index) const { return schedule_.pieces(index); }
  /// The targets' row for a step of an example's output, if that step counts.
  std::optional<std::size_t> target_row(std::size_t example, int step) const;

 private:
  Batch assemble(const std::vector<InMemoryDataset::Piece>& pieces, Random* noise) const;

  FeatureTables tables_;
  std::optional<RowTable> targets_;
  bool per_step_;
  bool carries_;
  std::vector<Stretch> stretches_;
  detail::WindowSchedule schedule_;
  Epoch epoch_;
};

}  // namespace trainer::internal
