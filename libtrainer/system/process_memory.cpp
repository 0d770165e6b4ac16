#include "internal/process_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <set>
#include <string_view>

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
  const detail::Descriptor file(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return {};
  std::array<char, 160> buffer{};
  const ssize_t count = read(file.get(), buffer.data(), buffer.size());
  std::string_view text(buffer.data(), std::max<ssize_t>(count, 0));
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  next_word(text);  // the size of the address space
  const std::size_t total = next_number(text) * page;
  return {total, std::min(total, next_number(text) * page)};
}

bool may_map(std::size_t bytes) {
  void* trial =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

std::map<std::string, std::size_t> resident_binaries() {
  std::map<std::string, std::size_t> resident;
  std::set<std::string> with_code;
  std::string name;
  std::ifstream mappings("/proc/self/smaps");
  for (std::string line; std::getline(mappings, line);) {
    std::string_view text = line;
    const std::string_view key = next_word(text);
    if (key == "Rss:") {
      resident[name] += next_number(text) * 1024;
    } else if (!key.ends_with(':')) {  // "addresses permissions offset device inode path" starts a mapping
      const std::size_t slash = line.rfind('/');
      name = slash != std::string::npos ? line.substr(slash + 1) : "";
      if (!name.empty() && next_word(text).find('x') != std::string_view::npos) with_code.insert(name);
    }
  }
  std::erase_if(resident, [&](const auto& entry) { return !with_code.contains(entry.first); });
  return resident;
}

}  // namespace trainer::internal
