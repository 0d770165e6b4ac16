#pragma once

#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer {

/// Named results, such as "loss" and "accuracy", in the order in which they were first set.
class Metrics {
 public:
  using Entry = std::pair<std::string, double>;

  Metrics() = default;
  Metrics(std::initializer_list<Entry> entries) : entries_(entries) {}

  void set(std::string_view name, double value) {
    for (Entry& entry : entries_) {
      if (entry.first != name) continue;
      entry.second = value;
      return;
    }
    entries_.emplace_back(name, value);
  }
  /// Null if there is no such metric.
  const double* find(std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.first == name) return &entry.second;
    }
    return nullptr;
  }
  /// NaN if there is no such metric.
  double operator[](std::string_view name) const {
    const double* value = find(name);
    return value != nullptr ? *value : std::numeric_limits<double>::quiet_NaN();
  }
  const std::vector<Entry>& entries() const { return entries_; }
  bool empty() const { return entries_.empty(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace trainer
