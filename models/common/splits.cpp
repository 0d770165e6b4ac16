#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include <trainer/dataset.hpp>
#include <trainer/detail/messages.hpp>

#include "common/splits.hpp"

namespace trainer::internal {

namespace {

/// FNV-1a, because a split must not depend on the standard library's hash.
std::uint64_t fingerprint(const SequenceData& data, std::size_t sequence) {
  const std::size_t width = data.inputs.width();
  std::vector<float> values(data.length(sequence) * width);
  if (!values.empty()) data.inputs.copy_rows(data.starts[sequence], data.length(sequence), values.data());
  const auto bytes =
      width == 0 ? std::as_bytes(std::span(data.text).subspan(data.starts[sequence], data.length(sequence)))
                 : std::as_bytes(std::span(values));
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const std::byte byte : bytes) hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001B3;
  return hash;
}

}  // namespace

std::array<std::size_t, 3> split_sizes(const TrainJob& job, std::size_t total,
                                       std::array<double, 2> fractions, std::string_view items) {
  std::vector<double> split = job.reading.split;
  if (split.empty()) {
    // One who brings a validation file wants all of the data file trained on.
    const double valid = job.valid.empty() ? fractions[0] : 0;
    const double test = job.valid.empty() && job.test.empty() ? fractions[1] : 0;
    split = {1 - valid - test, valid, test};
  }
  const double sum = std::accumulate(split.begin(), split.end(), 0.0);
  const bool shares = sum <= 1 + 1e-9;
  const auto sound = [&](double part) { return part >= 0 && (shares || part == std::floor(part)); };
  require(split.size() <= 3 && split[0] > 0 && std::ranges::all_of(split, sound),
          "--split takes TRAIN,VALID,TEST as fractions that add up to 1 or less, or as counts");
  split.resize(3);
  require((split[1] <= 0 || job.valid.empty()) && (split[2] <= 0 || job.test.empty()),
          "--split must give 0 to a part that --valid or --test names a file for");
  require(shares || sum <= static_cast<double>(total), "--split asks for ", sum, ' ', items, ", but ",
          job.data, " has ", total);

  std::array<std::size_t, 3> sizes{};
  for (std::size_t part = 0; part < 3; ++part) {
    const double size = shares ? std::round(split[part] * total) : split[part];
    sizes[part] = split[part] > 0 ? std::max<std::size_t>(1, size) : 0;
  }
  require<DataError>(sizes[1] + sizes[2] < total, job.data, " has too few ", items, " to split: ", total,
                     "; give more data, a file with --valid, or --split 1,0,0");
  const std::size_t rest = total - sizes[1] - sizes[2];
  sizes[0] = shares && sum > 1 - 1e-9 ? rest : std::min(sizes[0], rest);
  return sizes;
}

std::array<std::vector<std::size_t>, 3> split_sequences(const SequenceData& data, const TrainJob& job,
                                                        std::uint64_t seed) {
  struct Group {
    std::vector<std::size_t> members;
    int label;
    double place;  // from 0 to 1, within its class
  };
  std::vector<Group> groups;
  std::unordered_map<std::uint64_t, std::size_t> group_of;
  std::vector<double> class_sizes(std::max(data.labels.size(), 1));
  std::size_t total = 0;
  for (const std::size_t sequence : Random(seed).permutation(data.sequences())) {
    const int label = data.label_ids.empty() || data.labels_per_step ? 0 : data.label_ids[sequence];
    if (label == SequenceData::no_label) continue;
    const auto [entry, is_new] = group_of.try_emplace(fingerprint(data, sequence), groups.size());
    if (is_new) groups.push_back({{}, label, 0});
    groups[entry->second].members.push_back(sequence);
    ++class_sizes[groups[entry->second].label];
    ++total;
  }
  // With each class spread evenly from 0 to 1, any stretch of that order is a stratified sample. Large groups
  // tend to have been found first, so the groups are shuffled again. A class's first group always trains.
  std::vector<double> placed(class_sizes.size());
  std::vector<std::size_t> order = Random(seed, 1).permutation(groups.size());
  for (const std::size_t index : order) {
    Group& group = groups[index];
    const double before = std::exchange(placed[group.label], placed[group.label] + group.members.size());
    group.place = before == 0 ? 0 : (before + group.members.size() / 2.0) / class_sizes[group.label];
  }
  std::ranges::sort(
      order, [&](auto a, auto b) { return std::pair(groups[a].place, a) < std::pair(groups[b].place, b); });

  const auto sizes = split_sizes(job, total, {0.1, 0.1}, "sequences");
  std::array<std::vector<std::size_t>, 3> parts;
  const auto take = [&](int part, std::size_t index) {
    parts[part].insert(parts[part].end(), groups[index].members.begin(), groups[index].members.end());
  };
  for (const int part : {2, 1}) {
    for (; parts[part].size() < sizes[part] && groups[order.back()].place > 0; order.pop_back())
      take(part, order.back());
  }
  for (std::size_t i = 0; i < order.size() && parts[0].size() < sizes[0]; ++i) take(0, order[i]);
  for (auto& part : parts) std::ranges::sort(part);
  return parts;
}

TimeSplit split_by_time(const SequenceData& data, const TrainJob& job, std::size_t horizon) {
  const std::size_t total = data.starts.back();
  const auto sizes = split_sizes(job, total, {0.15, 0.15}, "rows");
  TimeSplit parts;
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const std::size_t length = data.length(sequence);
    std::array<std::size_t, 4> cuts{};
    for (std::size_t part = 0, sum = 0; part < 3; ++part)
      cuts[part + 1] = length * (sum += sizes[part]) / total;
    if (horizon > 0 && job.reading.split.empty()) {
      const auto widened = [&](int part) {
        return sizes[part] > 0 ? std::max(cuts[part + 1] - cuts[part], horizon) : 0;
      };
      const std::size_t known = length - data.future_rows(sequence), valid = widened(1), test = widened(2);
      cuts = {0, known, known, known};
      if (known >= valid + test + horizon + 2) cuts = {0, known - valid - test, known - test, known};
    }
    for (int part = 0; part < 3; ++part)
      parts[part].push_back({data.starts[sequence] + cuts[part], data.starts[sequence] + cuts[part + 1]});
  }
  return parts;
}

TimeSplit split_by_date(const SequenceData& data, const TrainJob& job) {
  if (data.sequences() == 1 || !data.timeline.dates) return split_by_time(data, job);
  const auto sizes = split_sizes(job, data.starts.back(), {0.15, 0.15}, "rows");
  std::vector<double> dates = data.timeline.times;
  std::ranges::sort(dates);
  TimeSplit parts;
  const auto times = data.timeline.times.begin();
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const RowRange all = rows_of(data, sequence);
    for (std::size_t part = 0, first = all.first, cut = 0; part < 3; first = parts[part++].back().end) {
      cut += sizes[part];
      const std::size_t end = cut == dates.size()
                                  ? all.end
                                  : std::lower_bound(times + all.first, times + all.end, dates[cut]) - times;
      parts[part].push_back({first, end});
    }
  }
  return parts;
}

std::string describe_rows(const SequenceData& data, std::span<const RowRange> rows,
                          std::string_view sequences) {
  const std::vector<double>& times = data.timeline.times;
  std::size_t count = 0, steps = 0, first = 0, last = 0;
  for (const RowRange& range : rows) {
    if (range.size() == 0) continue;
    if (!times.empty() && (count == 0 || times[range.first] < times[first])) first = range.first;
    if (!times.empty() && (count == 0 || times[range.end - 1] > times[last])) last = range.end - 1;
    ++count;
    steps += range.size();
  }
  return concat(steps, " rows", count > 1 ? concat(" of ", count, ' ', sequences) : "",
                times.empty() || count == 0
                    ? ""
                    : concat(", from ", data.timeline.label(first), " to ", data.timeline.label(last)));
}

RowRange rows_of(const SequenceData& data, std::size_t sequence) {
  return {data.starts[sequence], data.starts[sequence + 1]};
}

std::vector<RowRange> rows_of(const SequenceData& data, const std::vector<std::size_t>& sequences) {
  return transformed(sequences, [&](std::size_t sequence) { return rows_of(data, sequence); });
}

std::vector<RowRange> rows_of(const SequenceData& data) { return rows_of(data, indices(data.sequences())); }

}  // namespace trainer::internal
