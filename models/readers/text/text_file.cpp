#include "text/text_file.hpp"

#include <trainer/detail/utf8.hpp>
#include <trainer/text_data.hpp>

#include "text/strings.hpp"

namespace trainer::internal {

namespace {

constexpr std::size_t block_bytes = 1 << 16;
constexpr std::string_view too_large = "the file holds more than the limit of 2 GiB. Use a part of it.";

void refuse_known_binaries(const std::string& name, std::string_view start) {
  if (start.starts_with("PK\3\4") || start.starts_with("\xD0\xCF\x11\xE0")) {
    fail_at(name, 0, "this is a workbook or a zip archive, not text. Save the sheet as CSV, or unpack it.");
  }
  if (start.starts_with("PAR1\x15")) fail_at(name, 0, "this is a Parquet file. Save the table as CSV.");
  if (start.starts_with("version https://git-lfs")) {
    fail_at(name, 0, "this is a Git LFS pointer, not the data. Fetch the data with git lfs pull.");
  }
}

}  // namespace

TextFile::TextFile(const std::filesystem::path& path, const DataOptions& options,
                   std::optional<std::size_t> first_bytes)
    : file_(path), first_bytes_(first_bytes) {
  if (!first_bytes && file_.size() > data_limits::file_bytes) refuse(too_large);
  std::string start(4096, '\0');
  start.resize(file_.read(start.data(), start.size()));
  refuse_known_binaries(name(), start);
  const std::optional<std::string> evident = evident_encoding(start);
  const bool named = !options.encoding.empty();
  const bool order_is_open = is_one_of(options.encoding, {"utf-16", "utf16"}) && evident == "utf-16be";
  decoder_ = Decoder(named && !order_is_open ? options.encoding : evident.value_or("utf-8"));

  survey();
  if (const std::size_t line = at_.first_invalid_line; at_.invalid > 0) {
    if (named) {
      warn(line, "replaced bytes that are not ", encoding(), " by U+FFFD, in ", counted(at_.invalid, "place"),
           " from here on.");
    } else if (evident || at_.non_ascii >= at_.invalid) {
      fail_at(name(), line, "the file is ", encoding(), " but for some bytes here. Repair them, or pass ",
              "--encoding ", encoding(), " to have them replaced.");
    } else {
      warn(line, "this is not UTF-8, so the file is read as Windows-1252. --encoding names another.");
      decoder_ = Decoder("windows-1252");
      survey();
    }
  }
  rewind();
}

void TextFile::survey() {
  rewind();
  bytes_ = 0;
  for (std::string block; read_block(block); block.clear()) {
    bytes_ += block.size();
    has_quotes_ |= block.find('"') != std::string::npos;
  }
  lines_ = at_.line_ends + 1;
}

void TextFile::rewind() {
  file_.rewind();
  decoder_ = Decoder(encoding());
  at_ = {};
}

void TextFile::append(std::string& text, char32_t character) {
  if (character == '\r') {
    ++at_.returns;
    return;
  }
  // Text that was converted twice ends its lines in "\r\r\n".
  const std::size_t line_ends = character == '\n' ? 1 : at_.returns;
  text.append(line_ends, '\n');
  at_.line_ends += line_ends;
  at_.returns = 0;
  if (character == 0) {
    fail_at(name(), at_.line_ends + 1,
            "there is a zero byte, so this is not a text file. If it is UTF-16, pass --encoding utf-16le.");
  }
  if (character > 0x10FFFF) {
    if (at_.invalid++ == 0) at_.first_invalid_line = at_.line_ends + 1;
  } else if (character >= 0x80) {
    ++at_.non_ascii;
  }
  // Joined files have byte-order marks in the middle, and DOS ends a file with Ctrl-Z.
  if (character != '\n' && character != U'\uFEFF' && character != 0x1A) detail::append_utf8(text, character);
}

bool TextFile::read_block(std::string& text) {
  if (at_.ended) return false;
  const std::size_t kept = at_.undecoded.size();
  at_.undecoded.resize(kept + block_bytes);
  const std::size_t got = file_.read(at_.undecoded.data() + kept, block_bytes);
  at_.undecoded.resize(kept + got);
  at_.ended = got < block_bytes;
  at_.bytes_read += got;
  if (at_.bytes_read > first_bytes_.value_or(data_limits::file_bytes)) {
    if (!first_bytes_) refuse(too_large);
    at_.undecoded.resize(at_.undecoded.size() - (at_.bytes_read - *first_bytes_));
    at_.ended = is_cut_ = true;
  }

  std::u32string_view rest = decoder_.decode(at_.undecoded, at_.ended && !is_cut_);
  while (!rest.empty()) {
    std::size_t plain = 0;
    while (plain < rest.size() && rest[plain] >= ' ' && rest[plain] < 0x80) ++plain;
    if (plain == 0 || at_.returns > 0) {
      append(text, rest[0]);
      rest.remove_prefix(1);
      continue;
    }
    const std::size_t start = text.size();
    text.resize(start + plain);
    std::copy_n(rest.begin(), plain, text.data() + start);
    rest.remove_prefix(plain);
  }
  if (at_.ended && at_.returns > 0) append(text, '\n');
  return true;
}

bool TextFile::read_line(std::string_view& line) {
  std::size_t end = at_.text.find('\n', at_.start);
  while (end == std::string::npos && at_.text.size() - at_.start <= data_limits::line_bytes) {
    at_.text.erase(0, at_.start);
    at_.start = 0;
    const std::size_t searched = at_.text.size();
    if (!read_block(at_.text)) {
      if (at_.text.empty() || is_cut_) return false;
      at_.text += '\n';
    }
    end = at_.text.find('\n', searched);
  }
  ++at_.line;
  if (end == std::string::npos || end - at_.start > data_limits::line_bytes) {
    fail("the line is longer than the limit of 16 MiB. For running text pass --task lm.");
  }
  line = std::string_view(at_.text).substr(at_.start, end - at_.start);
  at_.start = end + 1;
  if (line.find('\xCC') != std::string_view::npos) line = composed_ = compose_accents(line);
  return true;
}

}  // namespace trainer::internal

namespace trainer {

PlainText read_text(const std::filesystem::path& file, const DataOptions& options) {
  internal::TextFile input(file, options);
  PlainText result{.warnings = input.warnings()};
  result.text.reserve(input.bytes());
  while (input.read_block(result.text)) continue;
  return result;
}

}  // namespace trainer
