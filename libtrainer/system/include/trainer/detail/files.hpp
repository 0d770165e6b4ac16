#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include <trainer/error.hpp>

namespace trainer::detail {

/// An open file's number. It is never that of a standard stream, or a process that was started with one
/// closed would print into our file.
class TRAINER_API Descriptor {
 public:
  /// Takes the result of a call that opens something. A failure stays negative, with its errno.
  explicit Descriptor(int opened = -1) noexcept;
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// A folder that is held open. Files written through it go into this very folder, and never into another that
/// has taken its name since; once it was removed, they throw IoError.
class TRAINER_API Folder {
 public:
  /// The working directory, whichever that is at the time.
  Folder();
  /// Throws IoError if there is no such folder.
  explicit Folder(const std::filesystem::path& path) : Folder(Folder(), path) {}
  Folder(const Folder& base, const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
};

/// A file that one writer holds at a time. A link is followed. A pipe, a terminal and the like are written as
/// streams, and so is a file that the process has open and names as /dev/stdout or /dev/fd/N. Failures throw
/// IoError.
class TRAINER_API OutputFile {
 public:
  /// Makes the file if need be, and keeps its first `keep` bytes, or as many as it has.
  explicit OutputFile(const std::filesystem::path& path, std::uint64_t keep = 0)
      : OutputFile(Folder(), path, keep) {}
  OutputFile(const Folder& folder, const std::filesystem::path& name, std::uint64_t keep = 0);

  void append(std::string_view bytes);
  void overwrite(std::uint64_t offset, std::string_view bytes);
  /// Returns when all that was written is on the disk.
  void sync();
  std::uint64_t size() const { return size_; }
  const std::filesystem::path& path() const { return path_; }

 protected:
  OutputFile() = default;
  /// Follows links to the file's own folder and name, and opens it if it is a stream.
  void locate(const Folder& folder, const std::filesystem::path& name);
  /// Opens and locks a file of that folder.
  void claim(const char* name, std::uint64_t keep, unsigned mode);

  std::filesystem::path path_;  // as the caller knows it
  Folder folder_;
  std::filesystem::path name_;
  Descriptor descriptor_;
  bool stream_ = false;
  std::uint64_t size_ = 0;
};

/// Replaces a file as a whole or not at all, whenever the process or the machine stops, and keeps its
/// permissions. Until commit() the bytes go to the hidden .NAME.libtrainer-tmp beside it. A stream is written
/// directly.
class TRAINER_API AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path) : AtomicFile(Folder(), path) {}
  AtomicFile(const Folder& folder, const std::filesystem::path& name);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void commit();

 private:
  std::filesystem::path temporary_;  // empty if there is none
};

}  // namespace trainer::detail
