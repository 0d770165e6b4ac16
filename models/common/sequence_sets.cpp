#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "common/sequence_sets.hpp"

namespace trainer::internal {

namespace {

Tensor jittered(Gather input, double jitter, Random* noise) {
  if (noise != nullptr && jitter > 0)
    input.noise = noise->uniform_noise(jitter * std::sqrt(12.0), defer(input).size());
  return defer(std::move(input));
}

/// Plays each quarter of a sequence at a speed of its own, and moves both ends a little. The length stays.
void warp(Gather& input, Random& random) {
  constexpr int pieces = 4;
  constexpr double speed_deviation = 0.2, max_move = 0.07;
  const auto is_far = [](const RowSpan& span) { return span.first + span.count > INT32_MAX; };
  if (std::ranges::any_of(input.spans, is_far)) return;  // a gather's row numbers have 32 bits
  const std::vector<RowSpan> spans = std::exchange(input.spans, {});
  input.rows = Tensor({input.steps, std::ssize(spans)}, DType::int32);
  const std::span<std::int32_t> rows = input.rows.values<std::int32_t>();
  std::ranges::fill(rows, -1);
  for (std::size_t place = 0; place < spans.size(); ++place) {
    std::array<double, pieces + 1> knots{};
    for (int i = 0; i < pieces; ++i) knots[i + 1] = knots[i] + std::exp(speed_deviation * random.normal());
    const double start = max_move * (2 * random.uniform() - 1),
                 end = 1 + max_move * (2 * random.uniform() - 1);
    const int last = spans[place].count - 1;
    for (double& knot : knots) knot = last * std::lerp(start, end, knot / knots.back());
    for (int step = 0; step <= last; ++step) {
      const double at = 1.0 * pieces * step / std::max(last, 1);
      const int piece = std::min(static_cast<int>(at), pieces - 1);
      const double source = knots[piece] + (at - piece) * (knots[piece + 1] - knots[piece]);
      rows[step * spans.size() + place] =
          static_cast<std::int32_t>(spans[place].first + std::clamp<long>(std::lround(source), 0, last));
    }
  }
}

/// Gives each sequence a level of its own in each column, and one gain. The numbers are the first source.
void shift_and_scale(Gather& input, Random& random) {
  constexpr double deviation = 0.1;
  std::vector<float> gains(input.spans.size());
  for (float& gain : gains) gain = static_cast<float>(std::exp(deviation * random.normal()));
  for (Gather::Source& source : input.sources) {
    if (!source.one_hot.empty()) continue;
    const int width = source.table.width();
    source.divisors = Tensor({std::ssize(gains), width});
    for (std::size_t i = 0; i < gains.size(); ++i)
      std::fill_n(source.divisors.data() + i * width, width, gains[i]);
    if (&source != &input.sources.front()) continue;
    source.offsets = Tensor(source.divisors.shape());
    for (float& offset : source.offsets.values()) offset = static_cast<float>(deviation * random.normal());
  }
}

}  // namespace

void WholeSequences::add(RowRange rows, const Tensor& target) {
  spans_.push_back({static_cast<std::int64_t>(rows.first), static_cast<std::int32_t>(rows.size())});
  if (!target) return;
  targets_.add_fields({{"target", target}});
  if (target.shape()[0] > targets_.steps(longest_target_)) longest_target_ = size() - 1;
}

Batch WholeSequences::gather(std::span<const std::size_t> examples, Random* noise) {
  const auto spans = transformed(examples, [&](std::size_t example) { return spans_[example]; });
  Gather input = tables_.input(spans);
  if (distorts && noise != nullptr) {
    shift_and_scale(input, *noise);
    warp(input, *noise);
  }
  Batch batch({jittered(std::move(input), jitter, noise), lengths_of(spans)});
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
      schedule_(transformed(stretches_,
                            [](const Stretch& stretch) { return static_cast<int>(stretch.read.size()); }),
                steps.value_or(std::numeric_limits<int>::max() / 2)) {}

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
  Gather input = tables_.input(inputs);
  if (noise != nullptr && level_jitter > 0) {
    Gather::Source& numbers = input.sources.front();
    numbers.offsets = Tensor({std::ssize(pieces), numbers.table.width()});
    for (std::int64_t place = 0; place < std::ssize(pieces); ++place) {
      Random levels(~epoch_.seed, pieces[place].example);
      const Tensor offsets = numbers.offsets.slice(place, 1);
      for (float& offset : offsets.values())
        offset = static_cast<float>(level_jitter * std::sqrt(12.0) * (levels.uniform() - 0.5));
    }
  }
  Batch batch({jittered(std::move(input), jitter, noise), lengths_of(inputs)});
  if (targets_) {
    const Tensor values = defer(
        {.sources = {{*targets_}}, .steps = per_step_ ? longest(inputs) : 1, .spans = targets, .fill = NAN});
    batch.set("target", {values, lengths_of(per_step_ ? inputs : targets)});
  }
  // A model that carries no state refuses "restart". Its batches keep the marks under another name, since
  // stored checkpoints identify their data by all of a batch's fields.
  return batch.set(carries_ ? "restart" : "starts", detail::WindowSchedule::restart_field(pieces));
}

}  // namespace trainer::internal
