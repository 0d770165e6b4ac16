#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/text_data.hpp>

namespace trainer::internal {

/// Whether the tags mark entities: each is O or has a prefix such as B- or I-, and some have one.
bool marks_entities(const std::vector<std::string>& tags);

/// Whether more than a few of the text's entities start with I-, as in IOB1.
bool opens_entities_inside(const TaggedText& text);

/// Counts entities as the CoNLL shared tasks do: one is right if its type and both of its ends are, and an
/// I- that follows no entity of its type starts one.
class EntityCounts {
 public:
  /// One sentence.
  void add(std::span<const std::string_view> truth, std::span<const std::string_view> guess);

  double precision() const { return share(right_, guessed_); }
  double recall() const { return share(right_, true_); }
  double f1() const { return share(2 * right_, guessed_ + true_); }

 private:
  static double share(std::int64_t part, std::int64_t all) {
    return all > 0 ? static_cast<double>(part) / all : 0;
  }

  std::int64_t true_ = 0;
  std::int64_t guessed_ = 0;
  std::int64_t right_ = 0;
};

}  // namespace trainer::internal
