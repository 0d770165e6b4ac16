#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace trainer::internal {

/// This process's resident memory, in bytes, as the operating system sees it. Zeros where it doesn't say.
struct ResidentMemory {
  std::size_t total = 0;
  std::size_t files = 0;  ///< The part that files or devices back.

  std::size_t anonymous() const { return total - files; }
};

/// Takes microseconds, and leaves the heap alone.
ResidentMemory resident_memory();

/// Whether the limits on the process's address space and data leave room for so many bytes more.
bool may_map(std::size_t bytes);

/// Zeros that take memory only where they are written to. Null if the address space has no room.
std::shared_ptr<void> zero_pages(std::size_t bytes);

/// A file's bytes, read-only. The system fetches pages as they are touched and drops them when memory is
/// short, so the file may be larger than memory. It must not shrink while it is mapped. Throws IoError with
/// the system's reason.
std::shared_ptr<const std::string_view> map_file(const std::filesystem::path& path);

/// The resident pages of the program, each shared library and any other mapped file, by its name, and of each
/// mapped device by its path. Pages that the process has changed for itself are anonymous, and left out.
std::map<std::string, std::size_t> resident_files();

unsigned process_id();

}  // namespace trainer::internal
