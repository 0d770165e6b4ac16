#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <climits>
#include <string>
#include <system_error>

#include <trainer/detail/files.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/threads.hpp"

namespace trainer::detail {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void refuse(const fs::path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  throw IoError("can't write " + path.string() + ": " + std::generic_category().message(code) +
                (full             ? "; make room, or write to another disk"
                 : code == ENOENT ? "; its folder was removed, or never made"
                                  : ""));
}

bool is_same(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/// The number of the process's own open file that this names, as /dev/stdout and /dev/fd/3 do in the end; or
/// -1.
int own_descriptor(const Folder& folder, const std::string& name) {
  struct stat given{};
  struct stat own{};
  int number = -1;
  if (fstat(folder.descriptor(), &given) == 0 && stat("/proc/self/fd", &own) == 0 && is_same(given, own)) {
    std::from_chars(name.data(), name.data() + name.size(), number);
  }
  return number;
}

}  // namespace

Descriptor::Descriptor(int opened) noexcept : number_(opened) {
  if (opened < 0 || opened > STDERR_FILENO) return;
  const internal::NoCancellation whole;
  number_ = fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(opened);
}

Descriptor::~Descriptor() {
  const internal::NoCancellation whole;
  if (number_ >= 0) close(number_);
}

Folder::Folder() : descriptor_(AT_FDCWD) {}

Folder::Folder(const Folder& base, const fs::path& path)
    : path_(base.path_ / path),
      descriptor_(
          openat(base.descriptor(), path.empty() ? "." : path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor() < 0)
    throw IoError("can't open the folder " + path_.string() + ": " + std::generic_category().message(errno));
}

OutputFile::OutputFile(const Folder& folder, const fs::path& name, std::uint64_t keep) {
  locate(folder, name);
  if (!stream_) claim(name_.c_str(), keep, 0666);
}

void OutputFile::locate(const Folder& folder, const fs::path& name) {
  path_ = folder.path() / name;
  struct stat found{};
  const bool special = fstatat(folder.descriptor(), name.c_str(), &found, 0) == 0 && !S_ISREG(found.st_mode);
  require<IoError>(!special || !S_ISBLK(found.st_mode), path_,
                   " is a disk, which this would destroy; name a file");

  const auto move_to = [this](const Folder& base, const fs::path& target) {
    try {
      folder_ = Folder(base, target.parent_path());
    } catch (const IoError& failure) {
      throw IoError("can't write " + path_.string() + ": " + failure.what());
    }
    name_ = target.filename();
  };
  move_to(folder, name);
  int own = -1;
  for (int links = 0; (own = own_descriptor(folder_, name_.native())) < 0; ++links) {
    std::string text(PATH_MAX, ' ');
    const ssize_t length = readlinkat(folder_.descriptor(), name_.c_str(), text.data(), text.size());
    if (length < 0) break;
    if (links == 40) refuse(path_, ELOOP);
    move_to(folder_, text.substr(0, length));
  }

  stream_ = special || own >= 0;
  if (!stream_) return;
  // Opened anew, a file behind /dev/stdout would lose its place and the shell's "append".
  Descriptor opened(own >= 0 ? fcntl(own, F_DUPFD_CLOEXEC, 0)
                             : openat(folder.descriptor(), name.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
  if (opened.get() < 0) refuse(path_, errno);
  descriptor_ = std::move(opened);
}

void OutputFile::claim(const char* name, std::uint64_t keep, unsigned mode) {
  descriptor_ =
      Descriptor(openat(folder_.descriptor(), name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, mode));
  if (descriptor_.get() < 0) refuse(path_, errno);
  // Some network file systems have no locks; that is no reason to refuse. A holder that has just let go
  // may have renamed the file, which then is no longer the one of this name.
  const bool held = flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat opened{};
  struct stat named{};
  if (fstat(descriptor_.get(), &opened) != 0) refuse(path_, errno);
  require<IoError>(!held && fstatat(folder_.descriptor(), name, &named, 0) == 0 && is_same(named, opened),
                   "another run is writing ", path_, "; wait for it, or write elsewhere");
  size_ = std::min<std::uint64_t>(keep, opened.st_size);
  if (ftruncate(descriptor_.get(), static_cast<off_t>(size_)) != 0) refuse(path_, errno);
}

void OutputFile::append(std::string_view bytes) { overwrite(size_, bytes); }

void OutputFile::overwrite(std::uint64_t offset, std::string_view bytes) {
  if (stream_ && offset != size_) refuse(path_, ESPIPE);
  while (!bytes.empty()) {
    const ssize_t written =
        stream_ ? write(descriptor_.get(), bytes.data(), bytes.size())
                : pwrite(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) refuse(path_, written < 0 ? errno : EIO);
    bytes.remove_prefix(written);
    offset += written;
  }
  size_ = std::max(size_, offset);
}

void OutputFile::sync() {
  if (stream_) return;
  struct stat file{};
  if (fsync(descriptor_.get()) != 0 || fstat(descriptor_.get(), &file) != 0) refuse(path_, errno);
  require<IoError>(file.st_nlink > 0, "can't write ", path_, ": it was removed or replaced meanwhile");
}

AtomicFile::AtomicFile(const Folder& folder, const fs::path& name) {
  locate(folder, name);
  if (stream_) return;
  // A rename asks only for the folder's permission, and would replace a file that its owner has made
  // read-only.
  struct stat old{};
  const bool replaces = fstatat(folder_.descriptor(), name_.c_str(), &old, 0) == 0;
  if (replaces ? faccessat(folder_.descriptor(), name_.c_str(), W_OK, AT_EACCESS) != 0 : errno != ENOENT)
    refuse(path_, errno);

  temporary_ = '.' + name_.string().substr(0, NAME_MAX - 16) + ".libtrainer-tmp";
  claim(temporary_.c_str(), 0, replaces ? 0600 : 0666);
  if (!replaces) return;
  // Only root may give a file away. Where not even the group can be kept, ours gets none of that group's
  // rights. Some file systems have no modes, and then the file stays as private as it was made.
  const int file = descriptor_.get();
  const bool same_group =
      fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  static_cast<void>(fchmod(file, old.st_mode & (same_group ? 0777U : 0707U)));
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlinkat(folder_.descriptor(), temporary_.c_str(), 0);
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  sync();
  if (renameat(folder_.descriptor(), temporary_.c_str(), folder_.descriptor(), name_.c_str()) != 0)
    refuse(path_, errno);
  temporary_.clear();

  // The new name lasts only once the folder is on the disk too. Not every file system can do that.
  const Descriptor folder(openat(folder_.descriptor(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0 && fsync(folder.get()) != 0 && errno != EINVAL) refuse(path_, errno);
}

}  // namespace trainer::detail
