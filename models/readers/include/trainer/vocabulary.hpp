#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/detail/export.hpp>

namespace trainer {

/// Numbers distinct strings from 0, in the order in which they were first added.
class TRAINER_API Vocabulary {
 public:
  static constexpr int absent = -1;

  Vocabulary() = default;
  /// Throws InvalidArgument if a word occurs twice.
  explicit Vocabulary(const std::vector<std::string>& words);

  /// The word's id, which is new if the word is.
  int add(std::string_view word);
  /// The word's id, or `absent`.
  int find(std::string_view word) const;
  /// Valid until the next add(). Throws InvalidArgument if there is no such id.
  std::string_view operator[](int id) const;
  int size() const { return static_cast<int>(ends_.size()); }
  bool empty() const { return ends_.empty(); }
  /// All words, by id.
  std::vector<std::string> words() const;

 private:
  std::size_t slot_of(std::string_view word) const;

  // A map of strings would take some 70 bytes a word beyond its text; this takes 10 to 15.
  std::string text_;
  std::vector<std::uint32_t> ends_;
  std::vector<std::int32_t> slots_;
};

}  // namespace trainer
