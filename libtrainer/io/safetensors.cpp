#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include <trainer/detail/files.hpp>
#include <trainer/detail/json.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/conversion.hpp"
#include "internal/safetensors.hpp"

namespace trainer::internal {

using detail::Json;

namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::uint64_t largest_header = 100'000'000;  // the format's own limit
constexpr std::int64_t piece_elements = 1 << 16;
/// The checksum is the CRC-32 of all after the header's length, taken while its own digits are zeros.
constexpr std::string_view checksum_key = R"("trainer.checksum":")";
constexpr std::string_view zero_checksum = "00000000";

class Checksum {
 public:
  void add(std::string_view bytes) {
    sum_ = crc32_z(sum_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }
  std::string digits() const {
    std::string digits;
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[sum_ >> shift & 15U];
    return digits;
  }

 private:
  uLong sum_ = 0;
};

/// 0 for a type that can't become `dtype`.
std::size_t element_bytes(std::string_view stored, DType dtype) {
  if (dtype == DType::int32) return stored == "I32" ? 4 : 0;
  if (stored == "F16" || stored == "BF16") return 2;
  if (stored == "F64") return 8;
  return stored == "F32" ? 4 : 0;
}

void convert(std::string_view stored, const void* from, const Tensor& to) {
  if (stored.ends_with("32")) {
    std::memcpy(to.address(), from, to.bytes());
  } else if (stored == "F64") {
    std::copy_n(static_cast<const double*>(from), to.size(), to.data());
  } else {
    convert_on_host(
        {from, stored == "F16" ? Precision::fp16 : Precision::bf16, to.address(), Precision::fp32}, 0,
        to.size());
  }
}

/// Room on the host for the largest piece of any of them.
Tensor staging_for(const std::vector<NamedTensor>& tensors) {
  std::size_t largest = 0;
  for (const NamedTensor& named : tensors) largest = std::max(largest, named.tensor.size());
  return Tensor({std::min<std::int64_t>(largest, piece_elements)});
}

/// Calls visit(first element, piece of the tensor, host tensor for it). On the host the two are one.
template <class Visit>
void for_each_piece(const Tensor& tensor, const Tensor& staging, const Visit& visit) {
  const auto size = static_cast<std::int64_t>(tensor.size());
  const Tensor flat = tensor.reshaped({size});
  const std::shared_ptr<void> unowned(std::shared_ptr<void>(), staging.address());
  for (std::int64_t first = 0; first < size; first += piece_elements) {
    const Tensor piece = flat.slice(first, std::min(piece_elements, size - first));
    visit(first, piece,
          piece.location() == Location::host ? piece
                                             : Tensor(unowned, piece.shape(), piece.dtype(), Location::host));
  }
}

std::vector<std::int64_t> extents(const Shape& shape) {
  std::vector<std::int64_t> extents(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) extents[axis] = shape[axis];
  return extents;
}

std::string make_header(std::string_view kind, const std::vector<NamedTensor>& tensors,
                        const Metadata& metadata) {
  Json text = Json::object();
  if (!kind.empty()) {
    text.set("trainer.checksum", zero_checksum).set("trainer.kind", kind).set("trainer.version", "1");
  }
  for (const auto& [key, value] : metadata) text.set(key, value);
  Json header;
  header.set("__metadata__", std::move(text));
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    require(!header.find(name), "two tensors are named \"", name, '"');
    header.set(name, Json()
                         .set("dtype", tensor.dtype() == DType::int32 ? "I32" : "F32")
                         .set("shape", extents(tensor.shape()))
                         .set("data_offsets", Json().push(offset).push(offset + tensor.bytes())));
    offset += tensor.bytes();
  }
  std::string bytes = header.dump();
  bytes.append(-bytes.size() % 8, ' ');  // aligns the tensors
  require(bytes.size() <= largest_header,
          "the metadata takes more than the 100 MB that a safetensors header may have");
  return bytes;
}

}  // namespace

void write_tensors(detail::AtomicFile& file, std::string_view kind, const Context& context,
                   const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  const std::string header = make_header(kind, tensors, metadata);
  const std::uint64_t length = header.size();
  Checksum checksum;
  const auto append = [&](std::string_view bytes) {
    checksum.add(bytes);
    file.append(bytes);
  };
  file.append({reinterpret_cast<const char*>(&length), sizeof length});
  append(header);
  const Tensor staging = staging_for(tensors);
  for (const NamedTensor& named : tensors) {
    for_each_piece(named.tensor, staging, [&](std::int64_t, const Tensor& piece, const Tensor& host) {
      if (piece.location() != Location::host) context.copy(piece, host);
      append({static_cast<const char*>(host.address()), host.bytes()});
    });
  }
  if (!kind.empty())
    file.overwrite(sizeof length + header.find(checksum_key) + checksum_key.size(), checksum.digits());
  file.commit();
}

TensorFile::TensorFile(const std::filesystem::path& path) : name_(path.string()) {
  std::error_code failure;
  const std::uint64_t size = std::filesystem::file_size(path, failure);
  if (failure) refuse("can't be read: " + failure.message());
  file_.open(path, std::ios::binary);
  if (!file_) refuse("can't be opened; check its permissions");
  read_header(size);
}

TensorFile::TensorFile(std::span<const std::byte> bytes) : name_("the model in memory"), bytes_(bytes) {
  read_header(bytes.size());
}

void TensorFile::read_header(std::uint64_t size) {
  char start[9] = {};
  std::uint64_t length = 0;
  if (size < sizeof start) refuse_damaged("it has only ", size, " bytes");
  read_bytes(0, start, sizeof start);
  std::memcpy(&length, start, sizeof length);
  if (start[8] != '{' || length > largest_header) {
    refuse("is not a safetensors file, or its start is damaged; a model is named like model.safetensors");
  }
  if (length > size - sizeof length) refuse_damaged("it ends within its header");
  data_start_ = sizeof length + length;

  std::string header(length, ' ');
  read_bytes(sizeof length, header.data(), length);
  parse(header);
  verify(std::move(header), size - data_start_);
}

void TensorFile::parse(const std::string& header) {
  try {
    for (const auto& [name, item] : Json::parse(header).members()) {
      if (name == "__metadata__") {
        if (item.is_null()) continue;
        for (const auto& [key, text] : item.members()) metadata_[key] = text.as<std::string>();
        continue;
      }
      const auto range = item["data_offsets"].as<std::vector<std::uint64_t>>();
      trainer::require<DataError>(range.size() == 2 && range[0] <= range[1], "a tensor's offsets are wrong");
      entries_[name] = {item["dtype"].as<std::string>(), item["shape"].as<std::vector<std::int64_t>>(),
                        range[0], range[1]};
    }
  } catch (const DataError& error) {
    refuse_damaged("in its header, ", error.what());
  }
}

void TensorFile::verify(std::string header, std::uint64_t data_bytes) {
  // Tensors must tile the data, so that together they can't claim more memory than the file has.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  ranges.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) ranges.emplace_back(entry.begin, entry.end);
  std::sort(ranges.begin(), ranges.end());
  std::uint64_t end = 0;
  for (const auto& range : ranges) {
    if (range.first != std::exchange(end, range.second)) refuse_damaged("its tensors overlap or leave gaps");
  }
  if (end != data_bytes) {
    refuse_damaged("its tensors take ", end, " bytes, but it has ", data_bytes, " for them");
  }

  const std::string_view version = text("trainer.version");
  const std::string_view stated = text("trainer.checksum");
  if (version.empty() && stated.empty()) return;
  const std::size_t key = header.find(checksum_key);
  if (key == std::string::npos || stated.size() != zero_checksum.size()) refuse_damaged("it has no checksum");
  header.replace(key + checksum_key.size(), zero_checksum.size(), zero_checksum);
  Checksum checksum;
  checksum.add(header);
  std::string piece;
  for (std::uint64_t first = 0; first < data_bytes; first += piece.size()) {
    piece.resize(std::min<std::uint64_t>(4 * piece_elements, data_bytes - first));
    read_bytes(data_start_ + first, piece.data(), piece.size());
    checksum.add(piece);
  }
  if (checksum.digits() != stated) refuse_damaged("its checksum doesn't match");
  if (version != "1" && version != "2") {
    refuse("has format version ", version, ", and this release reads only 1 and 2; use a newer release");
  }
}

std::string_view TensorFile::text(std::string_view key) const {
  const auto found = metadata_.find(key);
  return found == metadata_.end() ? std::string_view() : found->second;
}

void TensorFile::require(const std::string& name, const Shape& shape, DType dtype) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    std::string some;
    for (auto entry = entries_.begin(); entry != entries_.end() && some.size() < 200; ++entry) {
      some += concat(some.empty() ? "; its names include " : ", ", entry->first);
    }
    refuse("has no tensor \"", name, '"', some);
  }
  const Entry& entry = found->second;
  if (entry.shape != extents(shape)) {
    refuse("has \"", name, "\" of shape ", Json(entry.shape).dump(), ", but the model needs ",
           Json(extents(shape)).dump());
  }
  const std::size_t bytes = element_bytes(entry.dtype, dtype);
  if (bytes == 0) refuse("has \"", name, "\" of type ", entry.dtype, "; convert it to float32");
  if (entry.end - entry.begin != bytes * shape.elements()) {
    refuse_damaged("the size of \"", name, "\" doesn't suit its shape");
  }
}

void TensorFile::read(const std::vector<NamedTensor>& tensors, const Context* context) {
  for (const auto& [name, to] : tensors) require(name, to.shape(), to.dtype());
  const Tensor staging = staging_for(tensors), stored({2 * std::ssize(staging.values())});
  for (const auto& [name, to] : tensors) {
    const Entry& entry = entries_.at(name);
    const std::size_t bytes = element_bytes(entry.dtype, to.dtype());
    for_each_piece(to, staging, [&](std::int64_t first, const Tensor& piece, const Tensor& host) {
      read_bytes(data_start_ + entry.begin + first * bytes, static_cast<char*>(stored.address()),
                 piece.size() * bytes);
      convert(entry.dtype, stored.address(), host);
      if (piece.location() != Location::host) context->copy(host, piece);
    });
  }
}

Tensor TensorFile::read(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse("has no tensor \"", name, '"');
  const Entry& entry = found->second;
  Shape shape;
  try {
    shape = Shape(entry.shape);
  } catch (const InvalidArgument& error) {
    refuse("has a tensor \"", name, "\" that can't be read: ", error.what());
  }
  if (shape.rank() == 0) refuse("has a tensor \"", name, "\" with no axes; give it the shape [1]");
  const DType dtype = entry.dtype == "I32" ? DType::int32 : DType::float32;
  require(name, shape, dtype);
  Tensor tensor(shape, dtype);
  read({{name, tensor}}, nullptr);
  return tensor;
}

void TensorFile::read_bytes(std::uint64_t offset, char* to, std::size_t count) {
  if (!file_.is_open()) {
    // The header's checks have bounded these.
    std::copy_n(reinterpret_cast<const char*>(bytes_.data()) + offset, count, to);
    return;
  }
  file_.seekg(static_cast<std::streamoff>(offset));
  if (!file_.read(to, static_cast<std::streamsize>(count))) refuse("can't be read at byte ", offset);
}

}  // namespace trainer::internal
