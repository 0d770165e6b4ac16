#pragma once

#include <filesystem>
#include <string_view>

namespace trainer::internal {

/// A file's bytes in the address space, read-only. The system fetches pages as they are touched and drops
/// them when memory is short, so the file may be larger than memory. It must not shrink while it is mapped.
class MappedFile {
 public:
  /// Throws IoError with the system's reason.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace trainer::internal
