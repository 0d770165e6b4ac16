#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "internal/model_state.hpp"

namespace trainer::internal {

/// How many updates each parameter has sat out while frozen. Adam's bias correction counts only the others,
/// as PyTorch's does, or a thawed layer's first steps would be several times too long.
class MissedUpdates {
 public:
  MissedUpdates() = default;
  /// `counts`, one for each of the model's entries, hold after `updates` in all.
  MissedUpdates(const ModelState& model, std::vector<std::int64_t> counts, std::int64_t updates)
      : counts_(std::move(counts)), since_(updates) {
    for (const ModelState::Entry& entry : model.entries) frozen_.push_back(entry.layer->frozen());
  }

  /// False once a layer was frozen or thawed. The counts must then start anew before the next update.
  bool matches(const ModelState& model) const {
    return std::equal(
        frozen_.begin(), frozen_.end(), model.entries.begin(),
        [](bool frozen, const ModelState::Entry& entry) { return frozen == entry.layer->frozen(); });
  }

  /// The counts after that many updates in all.
  std::vector<std::int64_t> after(std::int64_t updates) const {
    std::vector<std::int64_t> counts = counts_;
    for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += frozen_[i] ? updates - since_ : 0;
    return counts;
  }

  /// The parts of the flat buffers that are not frozen, merged where they are updated alike.
  std::vector<TrainedRange> trained(const ModelState& model, bool sparse) const {
    std::vector<TrainedRange> ranges;
    for (std::size_t i = 0; i < counts_.size(); ++i) {
      const ModelState::Entry& entry = model.entries[i];
      if (entry.layer->frozen()) continue;
      TrainedRange own{entry.range, counts_[i]};
      if (sparse && entry.rows_in_use) {
        own.rows_in_use = entry.rows_in_use.data();
        own.rows = static_cast<int>(entry.parameter->shape[0]);
        own.width = static_cast<int>(entry.parameter->shape[1]);
      }
      TrainedRange* last = ranges.empty() ? nullptr : &ranges.back();
      if (last != nullptr && last->first + last->count == own.first && last->missed == own.missed &&
          last->rows + own.rows == 0) {
        last->count += own.count;
      } else {
        ranges.push_back(own);
      }
    }
    return ranges;
  }

 private:
  std::vector<std::int64_t> counts_;
  std::vector<bool> frozen_;
  std::int64_t since_ = 0;
};

}  // namespace trainer::internal
