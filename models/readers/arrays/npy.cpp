#include "arrays/npy.hpp"

#include <zip.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <new>
#include <type_traits>

#include <trainer/arrays.hpp>
#include <trainer/data_options.hpp>
#include <trainer/detail/utf8.hpp>

#include "input_file.hpp"
#include "internal/conversion.hpp"
#include "internal/process_memory.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

constexpr std::string_view cut_off = "the array is cut off. Save or copy it again.";
constexpr std::string_view more_data =
    "there is more data after the array. Save several arrays with numpy.savez.";
constexpr std::string_view too_large =
    "the arrays unpack to more than the limit of 2 GiB. Save each with numpy.save: a plain .npy file may "
    "have any size.";

struct Half {
  std::uint16_t bits;

  explicit operator double() const {
    float value = 0;
    convert_on_host({&bits, Precision::fp16, &value, Precision::fp32}, 0, 1);
    return std::isinf(value) ? NAN : value;
  }
};

template <class T>
T load(const char* item, bool big_endian = false) {
  static_assert(std::endian::native == std::endian::little);
  std::array<char, sizeof(T)> bytes;
  std::memcpy(bytes.data(), item, sizeof(T));
  if (big_endian) std::reverse(bytes.begin(), bytes.end());
  return std::bit_cast<T>(bytes);
}

std::string read_exactly(const ReadBytes& read, std::size_t count, const std::string& source) {
  std::string bytes(count, '\0');
  if (read(bytes.data(), count) != count) fail_at(source, 0, cut_off);
  return bytes;
}

/// What follows a key in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : trim(header.substr(colon + 1));
}

[[noreturn]] void refuse_archive(const std::string& name, int error) {
  if (error == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (error == ZIP_ER_NOPASSWD || error == ZIP_ER_ENCRNOTSUPP || error == ZIP_ER_COMPNOTSUPP)
    fail_at(name, 0, "the archive is encrypted or packed in an unusual way. Save it with numpy.savez.");
  fail_at(name, 0, "the archive is cut off or corrupt. Save or copy it again.");
}

zip_stat_t member_of(zip* archive, std::size_t index, const std::string& name) {
  zip_stat_t status;
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &status) != 0)
    refuse_archive(name, zip_error_code_zip(zip_get_error(archive)));
  return status;
}

}  // namespace

NumpyArray::NumpyArray(const std::filesystem::path& file) : file_(map_file(file)) {
  std::string_view rest = *file_;
  const auto read = [&](char* bytes, std::size_t count) {
    count = rest.copy(bytes, count);
    rest.remove_prefix(count);
    return count;
  };
  read_header(read, rest.size(), file.string());
  if (rest.size() != size_ * item_bytes_)
    fail_at(file.string(), 0, rest.size() < size_ * item_bytes_ ? cut_off : more_data);
  bytes_ = rest.data();
}

NumpyArray::NumpyArray(const ReadBytes& read, std::size_t max_bytes, const std::string& source)
    : memory_(std::make_shared<std::vector<float>>()) {
  read_header(read, max_bytes, source);
  const std::size_t total = size_ * item_bytes_;
  if (total > data_limits::file_bytes) fail_at(source, 0, too_large);
  // Block by block, so that a header that claims too much takes no memory.
  memory_->reserve((total + 3) / 4);
  for (std::size_t done = 0; done < total;) {
    const std::size_t count = std::min<std::size_t>(total - done, 1 << 20);
    memory_->resize((done + count + 3) / 4);
    if (read(reinterpret_cast<char*>(memory_->data()) + done, count) != count) fail_at(source, 0, cut_off);
    done += count;
  }
  if (char extra = 0; read(&extra, 1) != 0) fail_at(source, 0, more_data);
  bytes_ = reinterpret_cast<const char*>(memory_->data());
}

void NumpyArray::read_header(const ReadBytes& read, std::size_t max_bytes, const std::string& source) {
  const auto require = [&](bool holds) {
    if (!holds)
      fail_at(source, 0, "this is not a NumPy array, or its header is corrupt. Save it with numpy.save.");
  };
  const std::string magic = read_exactly(read, 8, source);
  require(magic.starts_with("\x93NUMPY") && magic[6] >= 1 && magic[6] <= 3);
  const std::size_t length = magic[6] == 1 ? load<std::uint16_t>(read_exactly(read, 2, source).data())
                                           : load<std::uint32_t>(read_exactly(read, 4, source).data());
  require(length <= 65535);
  const std::string header = read_exactly(read, length, source);

  std::string_view type = value_of(header, "descr");
  require(type.size() >= 4);
  type = type[0] == '[' ? "|V" : type.substr(1, type.find(type[0], 1) - 1);
  require(type.size() >= 2);
  kind_ = type[1];
  item_bytes_ = static_cast<std::size_t>(parse_digits(type.substr(2)).value_or(0));
  big_endian_ = type[0] == '>';
  column_major_ = value_of(header, "fortran_order").starts_with("True");
  const bool is_number = std::string_view("fiub").find(kind_) != std::string_view::npos && item_bytes_ <= 8 &&
                         std::has_single_bit(item_bytes_) && (kind_ != 'f' || item_bytes_ > 1);
  if (kind_ == 'O') {
    fail_at(source, 0,
            "the array holds pickled Python objects, which are never loaded. Pad the sequences into one "
            "array of numbers and add an array \"lengths\"; save text with dtype=str.");
  }
  if (!is_number && !(is_text() && item_bytes_ >= 1 && item_bytes_ <= data_limits::line_bytes / 4)) {
    fail_at(source, 0, "arrays of the type ", quote(type),
            " are not supported. Convert with astype(\"float32\").");
  }
  if (kind_ == 'U') item_bytes_ *= 4;

  const std::string_view shape = value_of(header, "shape");
  require(shape.starts_with('(') && shape.find(')') != std::string_view::npos);
  std::vector<std::string_view> sizes;
  split(shape.substr(1, shape.find(')') - 1), ',', sizes);
  if (sizes.back().empty()) sizes.pop_back();
  require(sizes.size() <= 32);
  size_ = 1;
  for (const std::string_view digits : sizes) {
    const std::int64_t size = parse_digits(digits.substr(0, digits.find('L'))).value_or(-1);
    require(size >= 0);
    if (static_cast<std::size_t>(size) > max_bytes / (size_ == 0 ? 1 : item_bytes_ * size_))
      fail_at(source, 0, "the array's shape asks for more than the file holds. Save or copy it again.");
    shape_.push_back(size);
    size_ *= size;
  }
}

const char* NumpyArray::item(std::size_t index) const {
  if (!column_major_) return bytes_ + index * item_bytes_;
  std::size_t position = 0;
  for (std::size_t axis = shape_.size(); axis-- > 0; index /= shape_[axis])
    position = position * shape_[axis] + index % shape_[axis];
  return bytes_ + position * item_bytes_;
}

void NumpyArray::with_type(const auto& visit) const {
  const auto by_size = [&](auto... choices) {
    (..., (sizeof choices == item_bytes_ ? visit(choices) : void()));
  };
  if (kind_ == 'f') {
    by_size(Half{}, float{}, double{});
  } else if (kind_ == 'i') {
    by_size(std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{});
  } else {
    by_size(std::uint8_t{}, std::uint16_t{}, std::uint32_t{}, std::uint64_t{});
  }
}

void NumpyArray::read(std::size_t first, std::size_t count, double* numbers) const {
  with_type([&]<class T>(T) {
    if (column_major_ || big_endian_) {
      for (std::size_t i = 0; i < count; ++i)
        numbers[i] = static_cast<double>(load<T>(item(first + i), big_endian_));
    } else {
      const char* items = item(first);
      for (std::size_t i = 0; i < count; ++i)
        numbers[i] = static_cast<double>(load<T>(items + i * sizeof(T)));
    }
  });
}

std::string NumpyArray::text(std::size_t index) const {
  const char* at = item(index);
  std::string text;
  if (kind_ == 'S') {
    text = detail::valid_utf8({at, item_bytes_});
  } else if (kind_ == 'U') {
    for (std::size_t i = 0; i < item_bytes_; i += 4)
      detail::append_utf8(text, load<char32_t>(at + i, big_endian_));
  } else {
    with_type([&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        text = std::to_string(load<T>(at, big_endian_));
      } else {
        // A float's 0.1 is 0.1, in whichever type it is stored.
        const auto value = static_cast<double>(load<T>(at, big_endian_));
        const bool is_float = std::abs(value) < 1e7 && static_cast<float>(value) == value;
        text = is_float ? format_number(static_cast<float>(value)) : format_number(value);
      }
    });
  }
  return text.substr(0, text.find_last_not_of('\0') + 1);
}

std::vector<float>* NumpyArray::reusable_memory() const {
  return item_bytes_ >= sizeof(float) && !column_major_ ? memory_.get() : nullptr;
}

NumpyFile::NumpyFile(const std::filesystem::path& path) : path_(path) {
  std::string start(2, '\0');
  InputFile(path).read(start.data(), start.size());
  if (start != "PK") {
    names_ = {""};
    return;
  }
  int error = ZIP_ER_OK;
  zip* archive = zip_open(path.c_str(), ZIP_RDONLY, &error);
  if (archive == nullptr) refuse_archive(path, error);
  archive_.reset(archive, zip_discard);
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    const std::string member = member_of(archive, index, path).name;
    if (!member.ends_with(".npy")) continue;
    names_.push_back(detail::valid_utf8(member.substr(0, member.size() - 4)));
    members_.push_back(index);
  }
  if (names_.empty()) {
    fail_at(path.string(), 0,
            "this is a workbook or a zip archive without NumPy arrays. Save the sheet as CSV, or unpack it.");
  }
}

NumpyArray NumpyFile::array(std::size_t index) {
  if (archive_) {
    const std::size_t size = member_of(archive_.get(), members_[index], path_).size;
    if (size > data_limits::file_bytes - unpacked_) fail_at(path_.string(), 0, too_large);
    unpacked_ += size;
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(archive_.get(), members_[index], 0), zip_fclose);
    if (!file) refuse_archive(path_, zip_error_code_zip(zip_get_error(archive_.get())));
    const auto read = [&](char* bytes, std::size_t count) {  // it checks the checksum at the end
      const zip_int64_t got = zip_fread(file.get(), bytes, count);
      if (got < 0) refuse_archive(path_, zip_error_code_zip(zip_file_get_error(file.get())));
      return static_cast<std::size_t>(got);
    };
    return {read, size, concat(path_, ", array ", quote(names_[index]))};
  }
  InputFile input(path_);
  if (!input.is_gzipped()) return NumpyArray(path_);
  constexpr std::size_t best_compression = 1032;
  return {[&](char* bytes, std::size_t count) { return input.read(bytes, count); },
          input.size() * best_compression, input.name()};
}

}  // namespace trainer::internal

namespace trainer {

std::vector<Array> read_arrays(const std::filesystem::path& file) {
  internal::NumpyFile input(file);
  std::vector<Array> arrays;
  for (std::size_t index = 0; index < input.names().size(); ++index) {
    const internal::NumpyArray stored = input.array(index);
    Array array{.name = input.names()[index], .shape = stored.shape(), .integers = stored.is_integer()};
    if (!stored.is_text()) array.values.reserve(stored.size());
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if (double number = 0; !stored.is_text()) {
        stored.read(i, 1, &number);
        array.values.push_back(static_cast<float>(number));
      } else {
        array.strings.push_back(stored.text(i));
      }
    }
    arrays.push_back(std::move(array));
  }
  return arrays;
}

}  // namespace trainer
