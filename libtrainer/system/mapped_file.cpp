#include "internal/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <trainer/error.hpp>

namespace trainer::internal {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  const bool opened = descriptor >= 0 && fstat(descriptor, &status) == 0;
  size_ = static_cast<std::size_t>(status.st_size);
  address_ = opened ? mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  const int code = errno;
  if (descriptor >= 0) close(descriptor);  // the mapping keeps the file
  if (address_ != MAP_FAILED) return;
  throw IoError("can't map " + path.string() + ": " + std::generic_category().message(code) +
                (code == ENOMEM ? "; raise the limit on address space (ulimit -v)" : ""));
}

MappedFile::~MappedFile() { munmap(address_, size_); }

}  // namespace trainer::internal
