#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <trainer/loss.hpp>

namespace trainer {

/// Connectionist temporal classification, for transcripts that are not aligned with the steps.
///
/// The model gives scores [steps, batch, classes], before any softmax; class 0 is the blank. The target is
/// int32 [labels, batch] with lengths of its own, and its labels run from 1 to classes - 1. The mean is per
/// label, an empty transcript counting as one. A sequence with too few steps for its transcript is left out.
class TRAINER_API CtcLoss final : public Loss {
 public:
  LossResult evaluate(Pass& pass, const Sequences& output) override;
};

using Transcript = std::vector<std::int32_t>;

/// The transcript of each sequence of such scores, which lie on the host. A `beam` of 1 takes each step's
/// best class; a wider one searches for the likeliest transcript, keeping that many prefixes.
TRAINER_API std::vector<Transcript> ctc_decode(const Sequences& scores, int beam = 1);

/// The fewest insertions, deletions and substitutions that turn one into the other.
TRAINER_API int edit_distance(std::span<const std::int32_t> truth, std::span<const std::int32_t> guess);
/// All edit distances over all true labels (or over 1, if there is none).
TRAINER_API double label_error_rate(std::span<const Transcript> truths, std::span<const Transcript> guesses);

}  // namespace trainer
