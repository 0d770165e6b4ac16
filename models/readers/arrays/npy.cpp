#include <bit>
#include <cmath>
#include <limits>

#include <trainer/arrays.hpp>
#include <trainer/data_options.hpp>
#include <trainer/detail/utf8.hpp>

#include "arrays/zip.hpp"
#include "input_file.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

struct Header {
  char kind;  ///< NumPy's letter: f, i, u, b, U or S.
  std::size_t item_bytes;
  bool big_endian;
  bool column_major;
  std::vector<std::size_t> shape;
  std::size_t count = 1;
};

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

std::string read_exactly(const ReadBytes& read, std::size_t count, const std::string& name) {
  std::string bytes(count, '\0');
  if (read(bytes.data(), count) != count) fail_at(name, 0, "the array is cut off. Save or copy it again.");
  return bytes;
}

/// What follows a key in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : trim(header.substr(colon + 1));
}

Header read_header(const ReadBytes& read, std::size_t max_bytes, const std::string& name) {
  const auto require = [&](bool holds) {
    if (!holds)
      fail_at(name, 0, "this is not a NumPy array, or its header is corrupt. Save it with numpy.save.");
  };
  const std::string magic = read_exactly(read, 8, name);
  require(magic.starts_with("\x93NUMPY") && magic[6] >= 1 && magic[6] <= 3);
  const std::size_t length = little_endian(read_exactly(read, magic[6] == 1 ? 2 : 4, name));
  require(length <= 65535);
  const std::string text = read_exactly(read, length, name);

  std::string_view type = value_of(text, "descr");
  require(type.size() >= 4);
  type = type[0] == '[' ? "|V" : type.substr(1, type.find(type[0], 1) - 1);
  require(type.size() >= 2);
  Header header{type[1], static_cast<std::size_t>(parse_digits(type.substr(2)).value_or(0)), type[0] == '>',
                value_of(text, "fortran_order").starts_with("True")};
  const bool is_text = header.kind == 'U' || header.kind == 'S';
  const bool is_number = std::string_view("fiub").find(header.kind) != std::string_view::npos &&
                         header.item_bytes <= 8 && std::has_single_bit(header.item_bytes) &&
                         (header.kind != 'f' || header.item_bytes > 1);
  if (header.kind == 'O') {
    fail_at(
        name, 0,
        "the array holds pickled Python objects, which are never loaded. Pad the sequences into one array "
        "of numbers and add an array \"lengths\"; save text with dtype=str.");
  }
  if (!is_number &&
      !(is_text && header.item_bytes >= 1 && header.item_bytes <= data_limits::line_bytes / 4)) {
    fail_at(
        name, 0,
        concat("arrays of the type ", quote(type), " are not supported. Convert with astype(\"float32\")."));
  }
  if (header.kind == 'U') header.item_bytes *= 4;

  const std::string_view shape = value_of(text, "shape");
  require(shape.starts_with('(') && shape.find(')') != std::string_view::npos);
  std::vector<std::string_view> sizes;
  split(shape.substr(1, shape.find(')') - 1), ',', sizes);
  if (sizes.back().empty()) sizes.pop_back();
  require(sizes.size() <= 32);
  for (const std::string_view digits : sizes) {
    const std::int64_t size = parse_digits(digits.substr(0, digits.find('L'))).value_or(-1);
    require(size >= 0);
    header.shape.push_back(size);
    header.count *= size;
    if (static_cast<std::size_t>(size) > max_bytes || header.count > max_bytes / header.item_bytes) {
      fail_at(name, 0, "the array's shape asks for more than the file holds. Save or copy it again.");
    }
  }
  return header;
}

float from_half(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  if (exponent == 31) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float to_number(std::string_view item, char kind) {
  const std::uint64_t bits = little_endian(item);
  const std::size_t unused = 64 - 8 * item.size();
  if (kind == 'i') return static_cast<float>(static_cast<std::int64_t>(bits << unused) >> unused);
  if (kind != 'f') return static_cast<float>(bits);
  if (item.size() == 2) return from_half(bits);
  return item.size() == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                          : static_cast<float>(std::bit_cast<double>(bits));
}

std::string to_text(std::string_view item, char kind) {
  std::string text;
  if (kind == 'S') {
    for (const char32_t character : detail::decode_utf8(item)) detail::append_utf8(text, character);
  } else {
    for (; !item.empty(); item.remove_prefix(4))
      detail::append_utf8(text, static_cast<char32_t>(little_endian(item.substr(0, 4))));
  }
  return text.substr(0, text.find_last_not_of('\0') + 1);
}

template <class T>
void to_row_major(std::vector<T>& items, const std::vector<std::size_t>& shape) {
  std::vector<T> result(items.size());
  for (std::size_t from = 0; from < items.size(); ++from) {
    std::size_t to = 0, rest = from;
    for (const std::size_t size : shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    result[to] = std::move(items[from]);
  }
  items = std::move(result);
}

Array read_array(const ReadBytes& read, std::size_t max_bytes, const std::string& name) {
  const Header header = read_header(read, max_bytes, name);
  const bool is_text = header.kind == 'U' || header.kind == 'S';
  Array array{.shape = header.shape, .integers = !is_text && header.kind != 'f'};
  if (!is_text) array.values.reserve(header.count);
  const std::size_t word = header.kind == 'U' ? 4 : header.kind == 'S' ? 1 : header.item_bytes;
  for (std::size_t left = header.count; left > 0;) {
    const std::size_t items = std::min(left, 1 + 65536 / header.item_bytes);
    std::string block = read_exactly(read, items * header.item_bytes, name);
    for (auto at = block.begin(); header.big_endian && at != block.end(); at += word)
      std::reverse(at, at + word);
    for (std::size_t i = 0; i < items; ++i, --left) {
      const std::string_view item = std::string_view(block).substr(i * header.item_bytes, header.item_bytes);
      if (is_text) {
        array.strings.push_back(to_text(item, header.kind));
      } else {
        array.values.push_back(to_number(item, header.kind));
      }
    }
  }
  if (char extra = 0; read(&extra, 1) != 0) {
    fail_at(name, 0, "there is more data after the array. Save several arrays with numpy.savez.");
  }
  if (header.column_major) {
    to_row_major(array.values, array.shape);
    to_row_major(array.strings, array.shape);
  }
  return array;
}

}  // namespace

}  // namespace trainer::internal

namespace trainer {

std::vector<Array> read_arrays(const std::filesystem::path& file) {
  using namespace internal;
  InputFile input(file);
  std::string start(2, '\0');
  input.read(start.data(), start.size());
  std::vector<Array> arrays;
  if (start != "PK") {
    input.rewind();
    const std::size_t max_bytes =
        std::min(checked_file_size(file) * 1032, data_limits::file_bytes);  // if gzipped
    arrays.push_back(read_array([&](char* bytes, std::size_t count) { return input.read(bytes, count); },
                                max_bytes, input.name()));
    return arrays;
  }
  const ZipArchive archive(file);
  std::size_t total = 0;
  for (std::size_t index = 0; index < archive.members(); ++index) {
    const auto [member, size] = archive.member(index);
    if (!member.ends_with(".npy")) continue;
    total += size;
    if (total > data_limits::file_bytes)
      fail_at(input.name(), 0, "the archive unpacks to more than the limit of 2 GiB.");
    const std::string name = to_text(std::string_view(member).substr(0, member.size() - 4), 'S');
    arrays.push_back(read_array(archive.open(index), size, concat(input.name(), ", array ", quote(name))));
    arrays.back().name = name;
  }
  if (arrays.empty()) {
    fail_at(input.name(), 0,
            "this is a workbook or a zip archive without NumPy arrays. Save the sheet as CSV, or unpack it.");
  }
  return arrays;
}

}  // namespace trainer
