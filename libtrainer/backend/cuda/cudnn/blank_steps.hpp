#pragma once

#include "device.hpp"
#include "internal/step_window.hpp"

namespace trainer::internal::cuda {

/// Inputs after a lane's own, of which each row has a 1 in one. Network::pack gives them their weights.
enum Mark { padding_mark, real_mark, blank_mark, mark_count };

/// cuDNN can't zero a state between two steps, so a *blank step* goes in before each reset, whose mark closes
/// every gate. Resets lie on the device, so there is room for one at every step: twice the steps.
class BlankSteps {
 public:
  /// For the whole of a batch, in the order of one direction. `spread` may also have more sequences, which
  /// are all padding, and without resets it needs no more steps.
  BlankSteps(const Queue& queue, const StepWindow& window, const Rows& spread);

  /// to [spread] = `width` columns of from [steps, batch] in the real steps, and zeros in the
  /// others. Any further columns of `to` get the marks, and then zeros.
  void spread(const Queue& queue, const Matrix& from, const Matrix& to, int width) const;
  /// The other way. The padding of `to` is left alone.
  void collect(const Queue& queue, const Matrix& from, const Matrix& to, int width) const;

 private:
  std::int64_t rows_;
  Buffer<std::int32_t> sources_;  ///< [rows_]: the row that each spread row came from, or else -1 - its Mark.
};

}  // namespace trainer::internal::cuda
