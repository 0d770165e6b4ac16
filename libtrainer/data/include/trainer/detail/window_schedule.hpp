#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <trainer/dataset.hpp>

namespace trainer::detail {

/// Deals examples out to the places of a batch, each of which goes through one after another in windows.
class TRAINER_API WindowSchedule {
 public:
  using Piece = InMemoryDataset::Piece;

  /// For examples of these lengths, in windows of `steps`.
  WindowSchedule(std::vector<int> lengths, int steps);

  /// Returns the epoch's number of batches.
  std::size_t start(const Epoch& epoch);
  /// What each place holds. One with nothing left has a count of 0.
  std::vector<Piece> pieces(std::size_t index) const;
  /// Those of a batch at least as large as any other.
  std::vector<Piece> largest() const;
  /// The field "restart" of their batch.
  static Sequences restart_field(std::span<const Piece> pieces);

 private:
  struct Turn {
    std::size_t first_batch;
    std::size_t example;
  };

  std::vector<int> lengths_;
  int steps_;
  std::vector<std::vector<Turn>> places_;
};

}  // namespace trainer::detail
