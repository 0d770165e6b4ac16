#include <cmath>
#include <limits>
#include <optional>

#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// Looks for a value that stands for "no value": all nines or the end of an integer's range, far from all the
/// others.
class SentinelSearch {
 public:
  void add(float value) {
    lowest_ = std::min(lowest_, value);
    highest_ = std::max(highest_, value);
    if ((value >= low_ && value <= high_) || is_suspect(value)) return;
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  std::optional<float> result() const {
    if (low_ > high_) return std::nullopt;
    if (lowest_ < low_ && (low_ >= 0 || low_ - lowest_ > (high_ - low_) / 2)) return lowest_;
    return highest_ - high_ > (high_ - low_) / 2 ? std::optional(highest_) : std::nullopt;
  }

 private:
  static bool is_suspect(float value) {
    for (const float code : {99.F, 99.9F, 99.99F, 999.F, 999.9F, 999.99F, 999.25F, 9999.F, 9999.9F, 99999.F,
                             999999.F, 32767.F, 32768.F, 65535.F}) {
      if (std::abs(value) == code) return true;
    }
    return value == -200 || std::abs(value) >= 1e20F;
  }

  static constexpr float infinity = std::numeric_limits<float>::infinity();
  float lowest_ = infinity, highest_ = -infinity;
  float low_ = infinity, high_ = -infinity;  ///< Of the values that aren't suspect.
};

/// Marks the rows at the end of a forecast's series that have inputs for the steps to come, and warns if no
/// option puts them to use. Empty if there are none.
std::vector<bool> find_future_rows(SequenceData& data, const std::string& file) {
  std::vector<bool> is_future, is_known(data.inputs.width());
  if (task_named(data.options.task) != TaskKind::forecast || data.targets.width() == 0) return is_future;
  std::size_t count = 0;
  for (std::size_t sequence = 0; sequence < data.sequences(); ++sequence) {
    const std::size_t end = data.starts[sequence + 1];
    for (std::size_t row = end - data.future_rows(sequence); row < end; ++row, ++count) {
      is_future.resize(data.starts.back());
      is_future[row] = true;
      for (std::size_t i = 0; i < is_known.size(); ++i)
        is_known[i] = is_known[i] || !std::isnan(data.inputs.at(row, i));
    }
  }
  std::vector<std::string> known;
  for (std::size_t i = 0; i < is_known.size(); ++i) {
    if (is_known[i]) known.push_back(data.inputs.columns[i].name);
  }
  if (known.empty()) return {};
  if (data.options.future.empty()) {
    data.warnings.push_back(concat(file, ": the future rows are unused (", counted(count, "row"),
                                   " after the last target). If ", quote_list(known),
                                   " can be known in advance, train with --future."));
  }
  return is_future;
}

}  // namespace

void warn_of_values(SequenceData& data, const std::string& file) {
  const std::vector<bool> is_future = find_future_rows(data, file);
  std::vector<std::string> incomplete;
  std::size_t absent = 0, warned = 0;
  for (const Table* table : {&data.inputs, &data.targets}) {
    const std::vector<Column>& columns = table->columns;
    std::vector<std::size_t> missing(columns.size());
    std::vector<SentinelSearch> searches(columns.size());
    for_each_row(*table, [&](std::size_t row, const float* values) {
      if (!is_future.empty() && is_future[row]) return;
      for (std::size_t i = 0; i < columns.size(); ++i) {
        if (std::isnan(values[i])) {
          ++missing[i];
        } else {
          searches[i].add(static_cast<float>(columns[i].offset + values[i]));
        }
      }
    });
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::string& name = columns[i].name;
      absent += missing[i];
      if (missing[i] > 0) incomplete.push_back(name);
      if (missing[i] * 2 > table->rows() && warned++ < 20) {
        data.warnings.push_back(concat(file, ": column ", quote(name), " is mostly empty (", missing[i],
                                       " of ", table->rows(), " values are missing)."));
      }
      const auto sentinel = columns[i].categories.empty() ? searches[i].result() : std::nullopt;
      if (sentinel && warned++ < 20) {
        data.warnings.push_back(concat(file, ": column ", quote(name), " holds ", format_number(*sentinel),
                                       ", far from its other values. If that means no value, pass --missing=",
                                       format_number(*sentinel), "."));
      }
    }
  }
  if (absent == 0) return;
  data.warnings.push_back(
      concat(file, ": ", counted(absent, "missing value"), " in ", quote_list(incomplete),
             ". Inputs are filled from the past, and targets stay out of loss and metrics."));
}

}  // namespace trainer::internal
