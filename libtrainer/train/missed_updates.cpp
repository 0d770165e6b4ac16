#include "internal/missed_updates.hpp"

#include <algorithm>
#include <utility>

namespace trainer::internal {

MissedUpdates::MissedUpdates(const ModelState& model, std::vector<std::int64_t> counts, std::int64_t updates)
    : counts_(std::move(counts)), since_(updates) {
  for (const ModelState::Entry& entry : model.entries) frozen_.push_back(entry.layer->frozen());
}

bool MissedUpdates::matches(const ModelState& model) const {
  return std::equal(
      frozen_.begin(), frozen_.end(), model.entries.begin(),
      [](bool frozen, const ModelState::Entry& entry) { return frozen == entry.layer->frozen(); });
}

std::vector<std::int64_t> MissedUpdates::after(std::int64_t updates) const {
  std::vector<std::int64_t> counts = counts_;
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += frozen_[i] ? updates - since_ : 0;
  return counts;
}

std::vector<TrainedRange> MissedUpdates::trained(const ModelState& model, bool sparse) const {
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

}  // namespace trainer::internal
