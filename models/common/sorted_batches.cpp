#include <algorithm>
#include <span>

#include "common/sorted_batches.hpp"

namespace trainer::internal {

std::size_t SortedBatches::start(const Epoch& epoch) {
  const std::size_t count = examples_->start({.batch_size = epoch.batch_size});
  epoch_ = epoch;
  if (!epoch.training) return count;

  // Sorting in pools keeps a large set's batches changing. What fills no batch stays unsorted, and comes
  // last.
  constexpr std::size_t pooled_batches = 32;
  const std::size_t size = epoch.batch_size, full = examples_->size() / size;
  Random random(epoch.seed);
  const std::vector<std::size_t> shuffled = random.permutation(examples_->size());
  std::vector<std::pair<int, std::size_t>> places;  // with their steps; equal ones stay shuffled
  places.reserve(shuffled.size());
  for (const std::size_t example : shuffled) places.emplace_back(examples_->steps(example), places.size());
  for (std::size_t first = 0; first < full; first += pooled_batches)
    std::ranges::sort(std::span(places).subspan(first * size, std::min(pooled_batches, full - first) * size));
  order_.clear();
  for (const auto& [steps, place] : places) order_.push_back(shuffled[place]);
  batches_ = random.permutation(full);
  batches_.push_back(full);
  return count;
}

Batch SortedBatches::batch(std::size_t index) {
  if (!epoch_.training) return examples_->batch(index);
  const std::size_t size = epoch_.batch_size;
  const auto rest = std::span(order_).subspan(batches_.at(index) * size);
  Random noise(epoch_.seed, index + 1);
  return examples_->gather(rest.first(std::min(size, rest.size())), &noise);
}

}  // namespace trainer::internal
