#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <trainer/detail/files.hpp>

namespace trainer::detail {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void refuse(const fs::path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  throw IoError("can't write " + path.string() + ": " + std::generic_category().message(code) +
                (full ? "; make room, or write to another disk" : ""));
}

bool is_pipe_or_device(const fs::path& path) {
  std::error_code absent;
  return fs::is_other(path, absent);
}

/// Renaming over a symbolic link would replace the link instead of its file.
fs::path behind_links(const fs::path& path) {
  std::error_code absent;
  const fs::path target = fs::is_symlink(path, absent) ? fs::canonical(path, absent) : fs::path();
  return target.empty() ? path : target;
}

}  // namespace

OutputFile::OutputFile(fs::path path, std::uint64_t keep)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) refuse(path_, errno);
  regular_ = !is_pipe_or_device(path_);
  if (!regular_) return;
  try {
    // Some network file systems have no locks; that is no reason to refuse. A holder that has just let go
    // may have renamed the file, which then is no longer the one at this path.
    const bool held = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct stat opened{};
    struct stat named{};
    if (fstat(descriptor_, &opened) != 0) refuse(path_, errno);
    if (held || stat(path_.c_str(), &named) != 0 || named.st_ino != opened.st_ino) {
      throw IoError("another run is writing " + path_.string() + "; wait for it, or write elsewhere");
    }
    size_ = std::min<std::uint64_t>(keep, opened.st_size);
    if (ftruncate(descriptor_, static_cast<off_t>(size_)) != 0) refuse(path_, errno);
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::append(std::string_view bytes) { overwrite(size_, bytes); }

void OutputFile::overwrite(std::uint64_t offset, std::string_view bytes) {
  if (!regular_ && offset != size_) refuse(path_, ESPIPE);
  while (!bytes.empty()) {
    const ssize_t written = regular_
                                ? pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset))
                                : write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) refuse(path_, written < 0 ? errno : EIO);
    bytes.remove_prefix(written);
    offset += written;
  }
  size_ = std::max(size_, offset);
}

void OutputFile::sync() {
  if (regular_ && fsync(descriptor_) != 0) refuse(path_, errno);
}

AtomicFile::AtomicFile(const fs::path& path)
    : OutputFile(is_pipe_or_device(path) ? path : behind_links(path) += ".partial"),
      destination_(behind_links(path)),
      pending_(!is_pipe_or_device(path)) {}

AtomicFile::~AtomicFile() {
  if (pending_) unlink(path().c_str());
}

void AtomicFile::commit() {
  if (!pending_) return;
  sync();
  if (rename(path().c_str(), destination_.c_str()) != 0) refuse(destination_, errno);
  pending_ = false;

  // The new name lasts only once the folder is on the disk too. Not every file system can do that.
  const fs::path parent = destination_.has_parent_path() ? destination_.parent_path() : ".";
  const int folder = open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  const int failure = fsync(folder) != 0 ? errno : 0;
  close(folder);
  if (failure != 0 && failure != EINVAL) refuse(parent, failure);
}

}  // namespace trainer::detail
