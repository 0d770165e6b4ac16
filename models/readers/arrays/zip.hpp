#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

struct zip;  // NOLINT(readability-identifier-naming): libzip's

namespace trainer::internal {

/// Fills the buffer, or as much of it as there are bytes left, and returns their number.
using ReadBytes = std::function<std::size_t(char* bytes, std::size_t count)>;

/// A zip archive, as a .npz file is. Failures throw DataError.
class ZipArchive {
 public:
  struct Member {
    std::string name;
    std::size_t size;  ///< Unpacked.
  };

  explicit ZipArchive(const std::filesystem::path& path);

  std::size_t members() const;
  Member member(std::size_t index) const;
  /// A stream that checks the checksum at its end. It must not outlive the archive.
  ReadBytes open(std::size_t index) const;

 private:
  [[noreturn]] void fail(int error) const;

  std::string name_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

}  // namespace trainer::internal
