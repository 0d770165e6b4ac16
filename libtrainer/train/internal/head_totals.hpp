#pragma once

#include <algorithm>
#include <vector>

#include <trainer/detail/messages.hpp>
#include <trainer/group.hpp>
#include <trainer/loss.hpp>

#include "internal/context_state.hpp"
#include "internal/model_state.hpp"
#include "internal/runner.hpp"

namespace trainer::internal {

/// Each of a Heads' losses is a mean over the whole batch, so a part's gradient depends on counts from all
/// parts and ranks. This finds them in a trial run forward, which a batch that runs as a whole doesn't need.
class HeadTotals {
 public:
  /// Does nothing for any other loss. Both must outlive this.
  HeadTotals(const Model& model, Loss* loss)
      : model_(model),
        heads_(dynamic_cast<Heads*>(loss)),
        trial_(model.state(), Mode::infer, [this](Pass& pass) {
          offer(pass);
          pass.state().is_trial = pass.state().gathers_head_totals = true;
          heads_->evaluate(pass, model_.state().forward(pass));
          return std::vector<Tensor>();
        }) {
    if (heads_ == nullptr) return;
    const auto words = static_cast<std::int64_t>((heads_->size() + 1) * sizeof(LossTotals) / 4);
    const Tensor both = model.context().tensor({2 * words}, DType::int32, Use::optimizer_state);
    totals_ = both.slice(0, words);
    trained_ = both.slice(words, words);
  }

  bool are_needed() const { return heads_ != nullptr; }
  /// Call before the parts run. With a group it is collective, and `parts` are this rank's.
  void gather(const Batch& batch, const std::vector<BatchPart>& parts, const Group* group) {
    if (heads_ == nullptr) return;
    require(totals_.bytes() == (heads_->size() + 1) * sizeof(LossTotals),
            "a head was added after the Trainer was made; make a new one");
    const Context& context = model_.context();
    if (are_set_) context.state().backend().zero(totals_.address(), totals_.bytes());
    const bool shared = group != nullptr && group->size() > 1;
    are_set_ = shared || parts.size() > 1;
    if (!are_set_) return;

    for (const auto& [part, first, count] : parts) trial_.run(part, {.first = first, .count = count});
    std::vector<LossTotals> sums(heads_->size() + 1);
    const Tensor view = Tensor::view(reinterpret_cast<std::int32_t*>(sums.data()), totals_.shape());
    context.copy(totals_, view);
    if (shared) group->communicator().sum({sums.data(), totals_.bytes() / sizeof(double), true});
    sums[0].count = batch.size();
    context.copy(view, totals_);
  }

  /// The other heads keep the loss's count from 0, so one that never counts a target would go unnoticed. This
  /// waits for the device, until it has seen a step with a target.
  void warn_of_idle_heads() {
    if (heads_ == nullptr || has_looked_) return;
    std::vector<LossTotals> sums(trained_.bytes() / sizeof(LossTotals));
    model_.context().copy(trained_,
                          Tensor::view(reinterpret_cast<std::int32_t*>(sums.data()), trained_.shape()));
    has_looked_ = std::ranges::any_of(sums, [](const LossTotals& head) { return head.count != 0; });
    for (std::size_t slot = 1; has_looked_ && slot < sums.size(); ++slot) {
      if (sums[slot].count != 0) continue;
      model_.context().log(
          LogLevel::warning,
          detail::concat("head ", slot - 1,
                         " of the loss has counted no target so far, so it has trained nothing"));
    }
  }

  void offer(const Pass& pass) const {
    pass.state().head_totals = static_cast<LossTotals*>(totals_.address());
  }

 private:
  const Model& model_;
  Heads* heads_;
  Tensor totals_;   ///< HeadFactors::whole
  Tensor trained_;  ///< The same for all steps so far.
  bool are_set_ = false;
  bool has_looked_ = false;
  Runner trial_;
};

}  // namespace trainer::internal
