#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <trainer/detail/messages.hpp>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace trainer::internal {

/// "FILE, line N: " and the message; line 0 stands for the whole file.
std::string located(std::string_view file, std::size_t line, const std::string& message);
[[noreturn]] void fail_at(std::string_view file, std::size_t line, const auto&... message) {
  throw DataError(located(file, line, concat(message...)));
}

/// The bytes of a file, unpacked if it is gzipped. Readers go over it more than once instead of keeping it.
class InputFile {
 public:
  /// Throws DataError if the file is missing, empty or not a regular file.
  explicit InputFile(const std::filesystem::path& path);

  /// Reads fewer than `count` bytes only at the end.
  std::size_t read(char* bytes, std::size_t count);
  void rewind();
  const std::string& name() const { return name_; }
  /// On the disk.
  std::size_t size() const { return size_; }
  bool is_gzipped() const;

 private:
  std::string name_;
  std::size_t size_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace trainer::internal
