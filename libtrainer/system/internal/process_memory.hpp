#pragma once

#include <cstddef>
#include <map>
#include <string>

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

/// The resident pages of the program, each shared library and any other mapped file, by its name, and of each
/// mapped device by its path. Pages that the process has changed for itself are anonymous, and left out.
std::map<std::string, std::size_t> resident_files();

unsigned process_id();

}  // namespace trainer::internal
