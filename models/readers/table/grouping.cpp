#include "table/grouping.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// Moves row order[i] to row i, in place.
template <class T>
void reorder_rows(std::vector<T>& values, const std::vector<std::uint32_t>& order) {
  const std::size_t width = values.size() / order.size();
  std::vector<bool> placed(order.size());
  const auto row = [&](std::size_t i) { return values.begin() + i * width; };
  for (std::size_t start = 0; start < order.size() && width > 0; ++start) {
    for (std::size_t i = start; !placed[i]; i = order[i]) {
      placed[i] = true;
      if (order[i] != start) std::swap_ranges(row(i), row(i + 1), row(order[i]));
    }
  }
}

std::string name_of(const SequenceData& data, std::size_t sequence) {
  return data.ids.empty() ? "1" : quote(data.ids[static_cast<int>(sequence)]);
}

}  // namespace

std::uint32_t sequence_of(const Cells& cells, const Indices& ids, SequenceData& data) {
  std::string name;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i > 0) name += '/';
    for (const char c : cells[ids[i]]) {
      if (ids.size() > 1 && (c == '/' || c == '\\')) name += '\\';  // "a/b" and "c" are not "a" and "b/c"
      name += c;
    }
  }
  const int known = data.ids.size(), sequence = data.ids.add(name);
  for (std::size_t i = 0; sequence == known && i < ids.size(); ++i)
    data.id_columns[i].values.emplace_back(cells[ids[i]]);
  return sequence;
}

void group_rows(SequenceData& data, std::size_t rows, const std::vector<std::uint32_t>& owners,
                TextFile& file) {
  data.starts.assign(std::max(data.ids.size(), 1) + 1, 0);
  for (std::size_t row = 0; row < rows; ++row) ++data.starts[owners.empty() ? 1 : owners[row] + 1];
  std::partial_sum(data.starts.begin(), data.starts.end(), data.starts.begin());

  const std::vector<double>& times = data.timeline.times;
  const auto earlier = [&](std::uint32_t a, std::uint32_t b) {
    return !times.empty() && times[a] < times[b];
  };
  bool in_order = std::ranges::is_sorted(owners);
  for (std::uint32_t row = 1; row < rows && in_order; ++row) {
    in_order = !earlier(row, row - 1) || (!owners.empty() && owners[row] != owners[row - 1]);
  }
  if (in_order) return;

  std::vector<std::uint32_t> order(rows);
  std::vector<std::uint32_t> next = data.starts;
  for (std::uint32_t row = 0; row < rows; ++row) order[next[owners.empty() ? 0 : owners[row]]++] = row;
  bool reversed = false, shuffled = false;
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const auto first = order.begin() + data.starts[sequence],
               last = order.begin() + data.starts[sequence + 1];
    if (std::is_sorted(first, last, earlier)) continue;
    if (std::is_sorted(std::reverse_iterator(last), std::reverse_iterator(first), earlier)) {
      std::reverse(first, last);
      reversed = true;
    } else {
      std::sort(first, last, [&](auto a, auto b) { return std::pair(times[a], a) < std::pair(times[b], b); });
      shuffled = true;
    }
  }
  if (reversed || shuffled) {
    file.warn(0, shuffled ? "the rows are out of order" : "the newest row comes first",
              ", so rows are sorted by ", quote_list(data.options.time), ". --time none keeps their order.");
  }
  reorder_rows(data.inputs.values, order);
  reorder_rows(data.targets.values, order);
  reorder_rows(data.label_ids, order);
  reorder_rows(data.timeline.times, order);
  reorder_rows(data.timeline.utc_offsets, order);
  data.file_rows = std::move(order);
}

void settle_labels(SequenceData& data, TextFile& file) {
  data.labels_per_step = data.options.per_step.value_or(false);
  if (data.label_ids.empty() || data.labels_per_step) return;
  // It is enough that one of a sequence's rows has its label.
  std::vector<std::int32_t> labels(data.sequences(), SequenceData::no_label);
  std::size_t changing = 0;
  std::string finding;
  for (std::size_t sequence = 0; sequence < labels.size(); ++sequence) {
    for (std::size_t row = data.starts[sequence]; row < data.starts[sequence + 1]; ++row) {
      const std::int32_t label = data.label_ids[row];
      if (labels[sequence] == SequenceData::no_label) labels[sequence] = label;
      if (label == SequenceData::no_label || label == labels[sequence]) continue;
      if (changing++ == 0) {
        finding = concat("sequence ", name_of(data, sequence), " has the classes ",
                         quote(data.labels[labels[sequence]]), " and ", quote(data.labels[label]));
      }
      break;
    }
  }
  if (changing == 0) {
    data.label_ids = std::move(labels);
    return;
  }
  // Changes in a few sequences are more likely mistakes.
  if (data.options.per_step || changing * 2 <= labels.size()) {
    file.refuse(finding +
                ", but may have only one. Check --id and --target, or train with --per-step for a class at "
                "each step.");
  }
  if (!data.ids.empty())
    file.warn(0, finding + ", so each step gets a class of its own. Otherwise check --id and --target.");
  data.labels_per_step = true;
  data.options.per_step = true;
}

void settle_targets(SequenceData& data, const TextFile& file) {
  const std::size_t width = data.targets.width();
  const std::optional<bool> per_step = data.options.per_step;
  if (width == 0 || per_step.value_or(data.sequences() < 2)) return;
  std::vector<float> values(data.sequences() * width, std::numeric_limits<float>::quiet_NaN());
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    for (std::size_t i = data.starts[sequence] * width; i < data.starts[sequence + 1] * width; ++i) {
      float& kept = values[sequence * width + i % width];
      const float value = data.targets.values[i];
      if (std::isnan(kept)) kept = value;
      if (std::isnan(value) || value == kept) continue;
      if (!per_step || data.sequences() < 2) return;
      file.refuse("the target ", quote(data.targets.columns[i % width].name), " changes within sequence ",
                  name_of(data, sequence), ", but one value for the whole sequence is needed. Check --id.");
    }
  }
  data.targets.values = std::move(values);
  data.targets_per_step = false;
}

}  // namespace trainer::internal
