#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <trainer/detail/files.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/model_file.hpp>

namespace trainer::internal {

/// Writes tensors from either side of `context`, a piece at a time, and commits the file. It adds the
/// format's version and a checksum to the metadata. `kind` is "model" or "checkpoint", or empty for a file
/// that has neither. The version is 1 unless `metadata` has a "trainer.version".
void write_tensors(detail::AtomicFile& file, std::string_view kind, const Context& context,
                   const std::vector<NamedTensor>& tensors, const Metadata& metadata);

/// A safetensors file whose header, and checksum if it is one of ours, were found sound.
class TensorFile {
 public:
  struct Entry {
    std::string dtype;
    std::vector<std::int64_t> shape;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  explicit TensorFile(const std::filesystem::path& path);
  /// A file's bytes, which must outlive this.
  explicit TensorFile(std::span<const std::byte> bytes);

  const Metadata& metadata() const { return metadata_; }
  /// Empty if there is no such key.
  std::string_view text(std::string_view key) const;
  /// "model", "checkpoint", or empty for a foreign file.
  std::string_view kind() const { return text("trainer.kind"); }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// Throws unless read() can fill a tensor of that shape and type.
  void require(const std::string& name, const Shape& shape, DType dtype = DType::float32) const;
  /// Fills tensors on either side of `context`, which may be null for the host. All checks come before the
  /// first is changed, and so do all allocations.
  void read(const std::vector<NamedTensor>& tensors, const Context* context);
  Tensor read(const std::string& name);

  /// Throws DataError with the file's name before `why`.
  [[noreturn]] void refuse(const auto&... why) const { throw DataError(concat(name_, ' ', why...)); }
  [[noreturn]] void refuse_damaged(const auto&... why) const {
    refuse("is truncated or damaged: ", why..., ". Get a good copy, or train again");
  }

 private:
  void read_bytes(std::uint64_t offset, char* to, std::size_t count);
  void read_header(std::uint64_t size);
  void parse(const std::string& header);
  void verify(std::string header, std::uint64_t data_bytes);

  std::string name_;
  std::ifstream file_;
  std::span<const std::byte> bytes_;  // if no file is open
  std::uint64_t data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

}  // namespace trainer::internal
