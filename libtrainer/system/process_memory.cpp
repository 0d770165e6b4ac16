#include "internal/process_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <system_error>

#include <trainer/detail/files.hpp>

namespace trainer::internal {
namespace {

/// Removes the next word from the text and returns it.
std::string_view next_word(std::string_view& text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(word.size());
  return word;
}

std::size_t next_number(std::string_view& text) {
  const std::string_view word = next_word(text);
  std::size_t number = 0;
  std::from_chars(word.data(), word.data() + word.size(), number);
  return number;
}

}  // namespace

ResidentMemory resident_memory() {
  const detail::Descriptor file(open("/proc/self/status", O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return {};
  std::array<char, 8192> buffer;
  const std::string_view status(buffer.data(),
                                std::max<ssize_t>(read(file.get(), buffer.data(), buffer.size()), 0));
  const auto figure = [&](std::string_view key) {
    std::string_view text = status.substr(std::min(status.size(), status.find(key)));
    text.remove_prefix(std::min(text.size(), key.size()));
    return next_number(text) * 1024;
  };
  const std::size_t total = figure("\nVmRSS:\t");
  return {total, std::min(total, figure("\nRssFile:\t"))};
}

std::shared_ptr<void> zero_pages(std::size_t bytes) {
  void* pages =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  return {pages, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

bool may_map(std::size_t bytes) { return zero_pages(bytes) != nullptr; }

std::shared_ptr<const std::string_view> map_file(const std::filesystem::path& path) {
  const detail::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));  // the mapping outlasts it
  const off_t size = file.get() >= 0 ? lseek(file.get(), 0, SEEK_END) : -1;
  void* pages = size >= 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0) : MAP_FAILED;
  if (const int code = errno; pages == MAP_FAILED) {
    throw IoError("can't map " + path.string() + ": " + std::generic_category().message(code) +
                  (code == ENOMEM ? "; raise the limit on address space (ulimit -v)" : ""));
  }
  return {new std::string_view(static_cast<const char*>(pages), size),
          [pages](const std::string_view* bytes) {
            munmap(pages, bytes->size());
            delete bytes;
          }};
}

std::map<std::string, std::size_t> resident_files() {
  std::map<std::string, std::size_t> resident;
  std::string name;
  std::ifstream mappings("/proc/self/smaps");
  for (std::string line; std::getline(mappings, line);) {
    std::string_view text = line;
    const std::string_view key = next_word(text);
    if (key == "Rss:") {
      resident[name] += next_number(text) * 1024;
    } else if (key == "Anonymous:") {
      resident[name] -= next_number(text) * 1024;
    } else if (!key.ends_with(':')) {  // "addresses permissions offset device inode path" starts a mapping
      name = line.substr(std::min(line.size(), line.find('/')));
      if (!name.starts_with("/dev/")) name.erase(0, name.rfind('/') + 1);
    }
  }
  resident.erase("");
  resident.erase("/dev/zero (deleted)");  // anonymous memory that is shared, as pinned memory is
  return resident;
}

unsigned process_id() { return getpid(); }

}  // namespace trainer::internal
