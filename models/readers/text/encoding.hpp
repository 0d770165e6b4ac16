#pragma once

#include <iconv.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace trainer::internal {

/// The encoding that a byte-order mark, or the zero bytes of UTF-16 without one, reveal.
std::optional<std::string> evident_encoding(std::string_view first_bytes);

/// Turns the bytes of a file into characters.
class Decoder {
 public:
  /// Stands for bytes that the encoding doesn't allow.
  static constexpr char32_t invalid = 0xFFFFFFFF;

  /// Takes any name that iconv knows, and throws InvalidArgument for others.
  explicit Decoder(std::string_view encoding);

  const std::string& encoding() const { return encoding_; }
  /// Uses up `bytes`, but for the start of a character that the next block completes. The result is valid
  /// until the next call.
  std::u32string_view decode(std::string& bytes, bool is_last_block);

 private:
  std::string encoding_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_;
  std::u32string characters_;
};

/// Joins the letters of European languages with the accents that follow them as characters of their own, as
/// macOS writes them. Stored vocabularies hold this spelling, so it must not grow into all of NFC.
std::string compose_accents(std::string_view text);

}  // namespace trainer::internal
