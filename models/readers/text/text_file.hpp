#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/data_options.hpp>

#include "input_file.hpp"
#include "text/encoding.hpp"

namespace trainer::internal {

/// A text file as valid UTF-8 whose lines end in "\n", streamed in blocks.
class TextFile {
 public:
  /// Goes over the file once, to settle its encoding and count its lines. A file past the size limit is
  /// refused; or with `first_bytes`, it ends at the last whole line within so many.
  TextFile(const std::filesystem::path& path, const DataOptions& options,
           std::optional<std::size_t> first_bytes = std::nullopt);

  /// Appends the next block to `text`; false at the end.
  bool read_block(std::string& text);
  /// The next line, without its end and with its accents composed, valid until the next call; false at the
  /// end.
  bool read_line(std::string_view& line);
  void rewind();

  const std::string& name() const { return file_.name(); }
  const std::string& encoding() const { return decoder_.encoding(); }
  /// Of the line read last, from 1.
  std::size_t line_number() const { return at_.line; }
  /// Upper bounds, for reserving memory.
  std::size_t lines() const { return lines_; }
  std::size_t bytes() const { return bytes_; }
  bool has_quotes() const { return has_quotes_; }
  /// Whether there is more in the file than `first_bytes`.
  bool is_cut() const { return is_cut_; }

  /// Throw DataError about the whole file, and about the line read last.
  [[noreturn]] void refuse(const auto&... message) const { fail_at(name(), 0, message...); }
  [[noreturn]] void fail(const auto&... message) const { fail_at(name(), at_.line, message...); }
  /// Notes a warning about a line, or with 0 about the whole file.
  void warn(std::size_t line, const auto&... message) {
    warnings_.push_back(located(name(), line, concat(message...)));
  }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Position {
    std::string undecoded;  ///< The start of a character that the next block completes.
    std::string text;       ///< Decoded; lines before `start` have been handed out.
    std::size_t bytes_read = 0;
    std::size_t start = 0;
    std::size_t line = 0;
    std::size_t line_ends = 0;
    std::size_t returns = 0;  ///< Carriage returns that may yet turn out to precede a line feed.
    std::size_t non_ascii = 0;
    std::size_t invalid = 0;
    std::size_t first_invalid_line = 0;
    bool ended = false;
  };

  void append(std::string& text, char32_t character);
  void survey();

  InputFile file_;
  std::optional<std::size_t> first_bytes_;
  bool is_cut_ = false;
  Decoder decoder_{"utf-8"};
  Position at_;
  std::string composed_;
  std::size_t lines_ = 0;
  std::size_t bytes_ = 0;
  bool has_quotes_ = false;
  std::vector<std::string> warnings_;
};

}  // namespace trainer::internal
