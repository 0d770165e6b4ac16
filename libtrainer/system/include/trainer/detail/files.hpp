#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include <trainer/error.hpp>

namespace trainer::detail {

/// A file that one writer holds at a time. Failures throw IoError.
class TRAINER_API OutputFile {
 public:
  /// Makes the file if need be, and keeps its first `keep` bytes, or as many as it has.
  explicit OutputFile(std::filesystem::path path, std::uint64_t keep = 0);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  void overwrite(std::uint64_t offset, std::string_view bytes);
  /// Returns when all that was written is on the disk.
  void sync();
  std::uint64_t size() const { return size_; }
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  int descriptor_;
  bool regular_ = true;
  std::uint64_t size_ = 0;
};

/// Replaces a file as a whole or not at all, whenever the process or the machine stops. Until commit() the
/// bytes go to PATH.partial. A pipe or device is written directly.
class TRAINER_API AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();

  void commit();

 private:
  std::filesystem::path destination_;
  bool pending_;
};

}  // namespace trainer::detail
