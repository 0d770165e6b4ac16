#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "internal/model_state.hpp"

namespace trainer::internal {

/// How many updates each parameter has sat out while frozen. Adam's bias correction counts only the others,
/// as PyTorch's does, or a thawed layer's first steps would be several times too long.
class MissedUpdates {
 public:
  MissedUpdates() = default;
  /// `counts`, one for each of the model's entries, hold after `updates` in all.
  MissedUpdates(const ModelState& model, std::vector<std::int64_t> counts, std::int64_t updates);

  /// False once a layer was frozen or thawed. The counts must then start anew before the next update.
  bool matches(const ModelState& model) const;
  /// The counts after that many updates in all.
  std::vector<std::int64_t> after(std::int64_t updates) const;
  /// The parts of the flat buffers that are not frozen, merged where they are updated alike.
  std::vector<TrainedRange> trained(const ModelState& model, bool sparse) const;

 private:
  std::vector<std::int64_t> counts_;
  std::vector<bool> frozen_;
  std::int64_t since_ = 0;
};

}  // namespace trainer::internal
