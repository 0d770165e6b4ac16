#include "arrays/zip.hpp"

#include <zlib.h>

#include <fstream>
#include <new>

#include <trainer/data_options.hpp>

#include "input_file.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

class Archive {
 public:
  explicit Archive(const std::filesystem::path& path)
      : name_(path.string()), size_(checked_file_size(path)), file_(path, std::ios::binary) {}

  std::size_t size() const { return size_; }
  void require(bool holds) const {
    if (!holds) fail_at(name_, 0, "the archive is cut off or corrupt. Save or copy it again.");
  }
  std::string bytes(std::size_t offset, std::size_t count) {
    require(offset <= size_ && count <= size_ - offset);
    std::string result(count, '\0');
    require(file_.seekg(static_cast<std::streamoff>(offset))
                .read(result.data(), static_cast<std::streamsize>(count))
                .good());
    return result;
  }

 private:
  std::string name_;
  std::size_t size_;
  std::ifstream file_;
};

struct Member {
  std::size_t size, packed_size, offset;
  std::uint64_t method, checksum;
};

class MemberStream {
 public:
  MemberStream(Archive& archive, const Member& member) : archive_(archive), left_(member) {
    if (inflateInit2(&inflater_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  MemberStream(const MemberStream&) = delete;
  MemberStream& operator=(const MemberStream&) = delete;
  ~MemberStream() { inflateEnd(&inflater_); }

  std::size_t read(char* bytes, std::size_t count) {
    count = std::min(count, left_.size);
    if (left_.method == 0) {
      archive_.require(take(count).copy(bytes, count) == count);
    } else {
      inflate_into(bytes, count);
    }
    if (count > 0) checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(bytes), count);
    left_.size -= count;
    archive_.require(left_.size > 0 || checksum_ == left_.checksum);
    return count;
  }

 private:
  std::string& take(std::size_t count) {
    block_ = archive_.bytes(left_.offset, std::min(count, left_.packed_size));
    left_.offset += block_.size();
    left_.packed_size -= block_.size();
    return block_;
  }

  void inflate_into(char* bytes, std::size_t count) {
    inflater_.next_out = reinterpret_cast<Bytef*>(bytes);
    inflater_.avail_out = static_cast<uInt>(count);
    while (inflater_.avail_out > 0) {
      if (inflater_.avail_in == 0) {
        inflater_.next_in = reinterpret_cast<Bytef*>(take(1 << 16).data());
        inflater_.avail_in = static_cast<uInt>(block_.size());
      }
      const int status = inflate(&inflater_, Z_NO_FLUSH);
      archive_.require(status == Z_OK || (status == Z_STREAM_END && inflater_.avail_out == 0));
    }
  }

  Archive& archive_;
  Member left_;
  std::string block_;
  z_stream inflater_{};
  uLong checksum_ = 0;
};

/// Fields that hold 0xFFFFFFFF have their value in the ZIP64 record among the extras.
void apply_zip64(Member& member, std::string_view extras) {
  while (extras.size() >= 4) {
    std::string_view record = extras.substr(4, little_endian(extras.substr(2, 2)));
    const bool is_zip64 = little_endian(extras.substr(0, 2)) == 1;
    extras.remove_prefix(4 + record.size());
    for (std::size_t* field : {&member.size, &member.packed_size, &member.offset}) {
      if (!is_zip64 || *field != 0xFFFFFFFF || record.size() < 8) continue;
      *field = little_endian(record.substr(0, 8));
      record.remove_prefix(8);
    }
  }
}

}  // namespace

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

void for_each_zip_member(
    const std::filesystem::path& path,
    const std::function<void(const std::string&, std::size_t, const ReadBytes&)>& visit) {
  Archive archive(path);
  const auto field = [](std::string_view record, std::size_t at, std::size_t bytes) {
    return little_endian(record.substr(at, bytes));
  };
  // The directory's summary, of 22 bytes, may be followed by a comment of up to 64 KiB.
  const std::size_t tail_size = std::min<std::size_t>(archive.size(), 22 + 65535);
  const std::string tail = archive.bytes(archive.size() - tail_size, tail_size);
  const std::size_t summary = tail.rfind("PK\5\6");
  archive.require(summary != std::string::npos && summary + 22 <= tail.size());

  std::size_t at = field(tail, summary + 16, 4), total = 0;
  for (std::size_t left = field(tail, summary + 10, 2); left > 0; --left) {
    const std::string entry = archive.bytes(at, 46);
    archive.require(entry.starts_with("PK\1\2"));
    Member member{field(entry, 24, 4), field(entry, 20, 4), field(entry, 42, 4), field(entry, 10, 2),
                  field(entry, 16, 4)};
    const std::string name = archive.bytes(at + 46, field(entry, 28, 2));
    apply_zip64(member, archive.bytes(at + 46 + name.size(), field(entry, 30, 2)));
    at += 46 + name.size() + field(entry, 30, 2) + field(entry, 32, 2);

    if ((field(entry, 8, 2) & 1) != 0 || (member.method != 0 && member.method != Z_DEFLATED)) {
      fail_at(path.string(), 0,
              "the archive is encrypted or packed in an unusual way. Save it with numpy.savez.");
    }
    // Deflate shrinks data at most 1032 times.
    archive.require(member.packed_size <= archive.size() && member.size / 1032 <= member.packed_size);
    total += member.size;
    if (total > data_limits::file_bytes)
      fail_at(path.string(), 0, "the archive unpacks to more than the limit of 2 GiB.");
    const std::string local = archive.bytes(member.offset, 30);
    archive.require(local.starts_with("PK\3\4"));
    member.offset += 30 + field(local, 26, 2) + field(local, 28, 2);
    MemberStream stream(archive, member);
    visit(name, member.size, [&](char* bytes, std::size_t count) { return stream.read(bytes, count); });
  }
}

}  // namespace trainer::internal
