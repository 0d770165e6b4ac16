#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/detail/utf8.hpp>

// Text is UTF-8 throughout.
namespace trainer::internal {

using detail::count_characters;

/// Removes that many characters from the front of `text` and returns them.
std::string_view take_characters(std::string_view& text, std::size_t count);

/// Numbers the characters of a text from 1, in the order of their code points. All others are 0.
class Alphabet {
 public:
  Alphabet() = default;
  /// Throws DataError for more than 65,535 different characters.
  explicit Alphabet(std::string_view text);

  /// With the one for unknown characters.
  int symbols() const { return static_cast<int>(characters_.size()) + 1; }
  std::vector<std::int32_t> encode(std::string_view text) const;
  std::string decode(int id) const { return detail::encode_utf8({&characters_.at(id - 1), 1}); }
  /// Each character once.
  std::string text() const { return detail::encode_utf8(characters_); }

 private:
  std::u32string characters_;
};

/// A text as one stretch for each place in the batch, in windows. Each character's target is the next one.
class TextStreams final : public Dataset {
 public:
  /// The text has at least two characters.
  TextStreams(std::string_view text, const Alphabet& alphabet, int window);

  std::size_t start(const Epoch& epoch) override;
  Batch batch(std::size_t index) override;
  /// How often each id is a target.
  const std::vector<double>& counts() const { return counts_; }

 private:
  struct Ids;

  TextStreams(const std::shared_ptr<const Ids>& ids, int window);

  // Row i is character i, and the one after it. Both go on round the text's end for one more window.
  RowTable inputs_, next_;
  std::int64_t all_;  // the targets
  std::vector<double> counts_;
  std::int64_t window_;
  std::int64_t streams_ = 1;
  std::int64_t targets_ = 0;
  std::int64_t shift_ = 0;
};

}  // namespace trainer::internal
