#pragma once

#include <memory>
#include <utility>
#include <vector>

#include <trainer/dataset.hpp>

namespace trainer::internal {

/// Trains on batches of examples of like length, in a random order. The longest of a large random batch is
/// several times the usual one, so most of such a batch would be padding.
class SortedBatches final : public Dataset {
 public:
  explicit SortedBatches(std::shared_ptr<Examples> examples) : examples_(std::move(examples)) {}

  std::size_t start(const Epoch& epoch) override;
  Batch batch(std::size_t index) override;
  Batch largest() override { return examples_->largest(); }

 private:
  std::shared_ptr<Examples> examples_;
  Epoch epoch_;
  std::vector<std::size_t> order_, batches_;
};

}  // namespace trainer::internal
