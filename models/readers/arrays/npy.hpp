#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

struct zip;  // NOLINT(readability-identifier-naming): libzip's

namespace trainer::internal {

/// Fills the buffer, or as much of it as there are bytes left, and returns their number.
using ReadBytes = std::function<std::size_t(char* bytes, std::size_t count)>;

/// A NumPy array as it is stored, whose items are converted when asked for, by their index in row-major
/// order. Copies share the bytes.
class NumpyArray {
 public:
  NumpyArray() = default;
  /// Maps a plain .npy file.
  explicit NumpyArray(const std::filesystem::path& file);
  /// Reads a stream of at most `max_bytes` into memory. Errors name the `source`.
  NumpyArray(const ReadBytes& read, std::size_t max_bytes, const std::string& source);

  const std::vector<std::size_t>& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  bool is_mapped() const { return file_ != nullptr; }
  bool is_text() const { return kind_ == 'U' || kind_ == 'S'; }
  bool is_integer() const { return !is_text() && kind_ != 'f'; }
  /// Whether a float holds every value of its type.
  bool fits_floats() const { return item_bytes_ <= (kind_ == 'f' ? 4U : 2U); }

  void read(std::size_t first, std::size_t count, double* numbers) const;
  /// A string as UTF-8, or a number with all its digits.
  std::string text(std::size_t index) const;
  /// The memory that holds the items, if floats may be written over them in order as they are read.
  std::vector<float>* reusable_memory() const;

 private:
  void read_header(const ReadBytes& read, std::size_t max_bytes, const std::string& source);
  const char* item(std::size_t index) const;
  /// Calls `visit` with a value of the items' type.
  void with_type(const auto& visit) const;

  char kind_ = 'f';  ///< NumPy's letter: f, i, u, b, U or S.
  std::size_t item_bytes_ = 4;
  bool big_endian_ = false;
  bool column_major_ = false;
  std::vector<std::size_t> shape_;
  std::size_t size_ = 0;
  const char* bytes_ = nullptr;  ///< In one of these two.
  std::shared_ptr<const std::string_view> file_;
  std::shared_ptr<std::vector<float>> memory_;
};

/// The arrays of a .npy or .npz file. None is read until it is asked for.
class NumpyFile {
 public:
  explicit NumpyFile(const std::filesystem::path& path);

  bool is_archive() const { return archive_ != nullptr; }
  /// The one array of a .npy file has an empty name.
  const std::vector<std::string>& names() const { return names_; }
  NumpyArray array(std::size_t index);

 private:
  std::filesystem::path path_;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
  std::vector<std::size_t> members_;  ///< Beside `names_`, in the archive.
  std::size_t unpacked_ = 0;
};

}  // namespace trainer::internal
