#include "internal/padding_buckets.hpp"

#include <algorithm>
#include <numeric>

#include "internal/batch_layout.hpp"
#include "internal/batch_parts.hpp"
#include "internal/deferred.hpp"

namespace trainer::internal {
namespace {

// About one batch in this many is longer than all of the sample, and is padded to the largest.
constexpr std::size_t sampled_batches = 100;

Sequences padded_to(const Sequences& field, int steps) {
  Sequences padded = field;
  padded.values = with_steps(field.values, steps);
  if (!padded.lengths) {
    padded.lengths = Tensor({field.batch()}, DType::int32);
    std::ranges::fill(padded.lengths.values<std::int32_t>(), field.steps());
  }
  return padded;
}

}  // namespace

PaddingBuckets::PaddingBuckets(Dataset& data, const Epoch& first) {
  const std::size_t batches = data.start(first);
  const std::size_t between = batches > 2 ? batches - 2 : 0;  // the first and the last
  const std::size_t count = std::min(between, sampled_batches);
  for (std::size_t i = 0; i < count; ++i)
    entries_.push_back(entry_of(data.deferred_batch(1 + i * between / count)));
  std::ranges::sort(entries_, {}, [](const Entry& entry) {
    return std::accumulate(
        entry.fields.begin(), entry.fields.end(), std::int64_t{0},
        [](std::int64_t sum, Field field) { return sum + 2 * bucket_of(field.steps) + field.ragged; });
  });
  entries_.push_back(entry_of(data.deferred_largest()));
  std::erase_if(entries_, [](const Entry& entry) { return entry.sequences == 0; });
}

// A field may be padded if it, or another of as many steps, has lengths. A batch with device memory, and one
// that is to be split by length, is never padded and has an empty entry.
PaddingBuckets::Entry PaddingBuckets::entry_of(const Batch& batch) {
  if (!split_by_length(batch, Location::device).empty()) return {};
  Entry entry{batch.size(), {}};
  for (const auto& [name, field] : batch.fields()) {
    if (field.values.location() == Location::device || field.lengths.location() != Location::host) return {};
    entry.fields.push_back(
        {field.steps(), std::ranges::any_of(batch.fields(), [&, &field = field](const Batch::Field& other) {
           return other.second.steps() == field.steps() && other.second.lengths;
         })});
  }
  return entry;
}

bool PaddingBuckets::holds(const Entry& entry, const Entry& batch) {
  if (entry.fields.size() != batch.fields.size() || batch.sequences > entry.sequences) return false;
  for (std::size_t i = 0; i < entry.fields.size(); ++i) {
    const Field room = entry.fields[i], given = batch.fields[i];
    if (room.ragged ? given.steps > bucket_of(room.steps) : given.steps != room.steps || given.ragged)
      return false;
    // Padding must not hide that two fields which belong together differ in their steps.
    for (std::size_t j = 0; j < i; ++j) {
      if (entry.fields[j].steps == room.steps && batch.fields[j].steps != given.steps) return false;
    }
  }
  return true;
}

Batch PaddingBuckets::pad(Batch batch, bool to_largest) const {
  if (entries_.empty()) return batch;
  const Entry own = entry_of(batch);
  const auto chosen = std::find_if(
      to_largest ? entries_.end() - 1 : entries_.begin(), entries_.end(), [&](const Entry& entry) {
        return (to_largest || entry.sequences == own.sequences) && holds(entry, own);
      });
  if (chosen == entries_.end()) return batch;
  const auto is_as_chosen = [](Field room, Field given) {  // once the runner has rounded it up
    return bucket_of(room.steps) == bucket_of(given.steps) && room.ragged == given.ragged;
  };
  if (std::ranges::equal(chosen->fields, own.fields, is_as_chosen)) return batch;

  Batch padded;
  for (std::size_t i = 0; i < own.fields.size(); ++i) {
    const auto& [name, field] = batch.fields()[i];
    const Field room = chosen->fields[i];
    padded.set(name, room.ragged ? padded_to(field, std::max(room.steps, field.steps())) : field);
  }
  return padded;
}

}  // namespace trainer::internal
