#include <algorithm>
#include <cmath>
#include <limits>

#include "common/sequence_sets.hpp"

namespace trainer::internal {

namespace {

std::vector<int> lengths_read(const std::vector<Stretch>& stretches) {
  std::vector<int> lengths(stretches.size());
  std::ranges::transform(stretches, lengths.begin(),
                         [](const Stretch& stretch) { return stretch.read.size(); });
  return lengths;
}

Tensor jittered(Gather input, double jitter, Random* noise) {
  if (noise != nullptr && jitter > 0)
    input.noise = noise->uniform_noise(jitter * std::sqrt(12.0), defer(input).size());
  return defer(std::move(input));
}

}  // namespace

void WholeSequences::add(RowRange rows, const Tensor& target) {
  spans_.push_back({static_cast<std::int64_t>(rows.first), static_cast<std::int32_t>(rows.size())});
  if (!target) return;
  targets_.add_fields({{"target", target}});
  if (target.shape()[0] > targets_.steps(longest_target_)) longest_target_ = size() - 1;
}

Batch WholeSequences::gather(std::span<const std::size_t> examples, Random* noise) {
  std::vector<RowSpan> spans;
  for (const std::size_t example : examples) spans.push_back(spans_[example]);
  Batch batch({jittered(tables_.input(spans), jitter, noise), lengths_of(spans)});
  if (targets_.size() > 0) batch.set("target", targets_.gather(examples, nullptr)["target"]);
  return batch;
}

Batch WholeSequences::largest() {
  // The longest transcript may belong to another example than the longest recording.
  Batch batch = Examples::largest();
  std::vector<std::size_t> examples(batch.size());
  examples.back() = longest_target_;
  if (targets_.size() > 0 && targets_.steps(longest_target_) > batch["target"].steps())
    batch.set("target", targets_.gather(examples, nullptr)["target"]);
  return batch;
}

Chunks::Chunks(FeatureTables tables, std::optional<RowTable> targets, bool per_step,
               std::vector<Stretch> stretches, std::optional<int> steps)
    : tables_(std::move(tables)),
      targets_(std::move(targets)),
      per_step_(per_step),
      carries_(steps.has_value()),
      stretches_(std::move(stretches)),
      schedule_(lengths_read(stretches_), steps.value_or(std::numeric_limits<int>::max() / 2)) {}

std::optional<std::size_t> Chunks::target_row(std::size_t example, int step) const {
  const auto& [read, scored] = stretches_[example];
  const std::size_t row = per_step_ ? read.first + step : scored.first;
  return row >= scored.first && row < scored.end ? std::optional(row) : std::nullopt;
}

Batch Chunks::batch(std::size_t index) {
  Random noise(epoch_.seed, index + 1);
  return assemble(pieces(index), epoch_.training ? &noise : nullptr);
}

Batch Chunks::assemble(const std::vector<InMemoryDataset::Piece>& pieces, Random* noise) const {
  std::vector<RowSpan> inputs, targets;
  for (const auto& [example, first, count] : pieces) {
    const auto& [read, scored] = stretches_[example];
    const std::int64_t start = read.first + first;
    inputs.push_back({count > 0 ? start : 0, count});
    const std::int64_t from = per_step_ ? std::max<std::int64_t>(start, scored.first) : scored.first;
    const auto rows =
        static_cast<int>(per_step_ ? std::min<std::int64_t>(start + count, scored.end) - from : count > 0);
    targets.push_back(rows > 0 ? RowSpan{from, rows, per_step_ ? static_cast<int>(from - start) : 0}
                               : RowSpan{});
  }
  Batch batch({jittered(tables_.input(inputs), jitter, noise), lengths_of(inputs)});
  if (targets_) {
    const Tensor values = defer(
        {.sources = {{*targets_}}, .steps = per_step_ ? longest(inputs) : 1, .spans = targets, .fill = NAN});
    batch.set("target", {values, lengths_of(per_step_ ? inputs : targets)});
  }
  // Only a model that carries state takes "restart", but the marks are part of every checkpoint's
  // fingerprint.
  return batch.set(carries_ ? "restart" : "starts", detail::WindowSchedule::restart_field(pieces));
}

}  // namespace trainer::internal
