#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <span>
#include <type_traits>
#include <vector>

namespace trainer::detail {

/// What `function` gives for each item.
auto transformed(const auto& items, const auto& function) {
  std::vector<std::remove_cvref_t<decltype(std::invoke(function, *std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

/// 0 to count - 1.
template <class Index>
std::vector<Index> indices(Index count) {
  std::vector<Index> all(count);
  std::iota(all.begin(), all.end(), Index{0});
  return all;
}

/// How often each id below `size` occurs. Negative ones stand for no label, and are skipped.
inline std::vector<std::size_t> count_ids(std::span<const std::int32_t> ids, int size) {
  std::vector<std::size_t> counts(size);
  for (const std::int32_t id : ids) {
    if (id >= 0) ++counts[id];
  }
  return counts;
}

}  // namespace trainer::detail

namespace trainer::internal {
using detail::count_ids, detail::indices, detail::transformed;
}
