#include "internal/batch_parts.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "internal/deferred.hpp"

namespace trainer::internal {
namespace {

// Padding is left alone while it is short, or no more than three quarters of a part.
constexpr int min_steps_to_split = 512;
constexpr int max_rows_per_real_row = 4;
// A GPU takes about as long for a step of one sequence as of many, so the parts may add only this many.
constexpr double max_steps_factor_on_gpu = 1.5;

struct Run {
  int first;
  int count;
  int steps;
};

/// Each sequence's greatest length among the fields that have the input's steps. Empty unless those can be
/// cut.
std::vector<int> own_lengths(const Batch& batch, int steps) {
  std::vector<int> longest(batch.size());
  for (const auto& [name, field] : batch.fields()) {
    if (field.steps() != steps) continue;
    if (!field.lengths && name == "target") continue;  // it has the output's
    if (!field.lengths || field.lengths.location() != Location::host) return {};
    for (int b = 0; b < batch.size(); ++b) {
      const int length = field.lengths.data<std::int32_t>()[b];
      if (length < 0 || length > steps) return {};
      longest[b] = std::max(longest[b], length);
    }
  }
  return longest;
}

void split(std::span<const int> lengths, int first, std::vector<Run>& runs) {
  if (lengths.empty()) return;
  const auto longest = std::ranges::max_element(lengths);
  const std::int64_t real = std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0});
  if (*longest < min_steps_to_split || *longest * std::ssize(lengths) <= max_rows_per_real_row * real) {
    // One step would make the fields look like values for whole sequences.
    runs.push_back({first, static_cast<int>(lengths.size()), std::max(*longest, 2)});
    return;
  }
  const auto before = static_cast<int>(longest - lengths.begin());
  split(lengths.first(before), first, runs);
  runs.push_back({first + before, 1, *longest});
  split(lengths.subspan(before + 1), first + before + 1, runs);
}

Batch cut(const Batch& batch, int all_steps, int steps) {
  Batch shorter = batch;
  for (const auto& [name, field] : batch.fields()) {
    if (field.steps() != all_steps) continue;
    Sequences part = field;
    part.values = with_steps(field.values, steps);
    if (field.lengths) {
      part.lengths = Tensor(field.lengths.shape(), DType::int32);
      std::ranges::transform(field.lengths.values<std::int32_t>(), part.lengths.data<std::int32_t>(),
                             [&](int length) { return std::min(length, steps); });
    }
    shorter.set(name, std::move(part));
  }
  return shorter;
}

}  // namespace

std::vector<BatchPart> split_by_length(const Batch& batch, Location runs_on) {
  const Sequences* input = batch.find("input");
  if (input == nullptr || input->steps() < min_steps_to_split) return {};
  std::vector<Run> runs;
  split(own_lengths(batch, input->steps()), 0, runs);
  if (runs.size() <= 1) return {};

  double all_steps = 0;
  for (const Run& run : runs) all_steps += run.steps;
  const int longest = std::ranges::max(runs, {}, &Run::steps).steps;
  if (runs_on == Location::device && all_steps > max_steps_factor_on_gpu * longest) return {};

  std::vector<BatchPart> parts;
  parts.reserve(runs.size());
  for (const auto& [first, count, steps] : runs)
    parts.push_back({cut(batch, input->steps(), steps), first, count});
  return parts;
}

void append_slices(const BatchPart& whole, int size, std::vector<BatchPart>& parts) {
  for (int done = 0; done < whole.count; done += size)
    parts.push_back({whole.batch, whole.first + done, std::min(size, whole.count - done)});
}

}  // namespace trainer::internal
