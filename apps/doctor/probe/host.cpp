#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include <trainer/detail/messages.hpp>
#include <trainer/driver.hpp>

#include "apps/doctor/probe/probe.hpp"
#include "bench/outcome.hpp"
#include "internal/process_memory.hpp"

namespace trainer::probe {
namespace {

using bench::mebibytes;

/// How nvcc describes each module of kernels, in the section .nvFatBinSegment.
struct FatBinaryEntry {
  int magic;
  int version;
  const void* image;
  const void* linked_images;
};
constexpr int fat_binary_magic = 0x466243b1;

/// The modules of kernels in a library that has been loaded at `base`.
std::vector<const void*> kernel_modules(const std::string& path, ElfW(Addr) base) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](std::size_t offset, auto& value) {
    file.clear();
    return file.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(&value), sizeof value)
        .good();
  };
  ElfW(Ehdr) header{};
  ElfW(Shdr) names{}, section{};
  std::vector<const void*> modules;
  if (!read(0, header) || !read(header.e_shoff + header.e_shstrndx * sizeof names, names)) return modules;
  for (std::size_t index = 0;
       index < header.e_shnum && read(header.e_shoff + index * sizeof section, section); ++index) {
    constexpr char wanted[] = ".nvFatBinSegment";
    char name[sizeof wanted];
    if (!read(names.sh_offset + section.sh_name, name) || std::memcmp(name, wanted, sizeof name) != 0)
      continue;
    const auto* entries =
        reinterpret_cast<const FatBinaryEntry*>(base + section.sh_addr);  // NOLINT(performance-no-int-to-ptr)
    for (std::size_t i = 0; i < section.sh_size / sizeof(FatBinaryEntry); ++i) {
      if (entries[i].magic == fat_binary_magic) modules.push_back(entries[i].image);
    }
  }
  return modules;
}

}  // namespace

Reading Reading::operator-(const Reading& earlier) const {
  Reading difference{host - earlier.host};
  if (device) difference.device = *device - earlier.device.value_or(0);
  return difference;
}

Json& Reading::add_to(Json& object, const std::string& prefix, const std::string& suffix) const {
  object.set(concat(prefix, "host", suffix, "_mib"), host);
  return device ? object.set(concat(prefix, "device", suffix, "_mib"), *device) : object;
}

Reading read_memory() { return {mebibytes(internal::resident_memory().total), device_used_mib()}; }

Json judge_cycles(const std::string& kind, std::size_t bytes, const std::function<void(std::size_t)>& cycle,
                  Findings& findings) {
  constexpr int rounds = 12;
  const Reading before = read_memory();
  cycle(bytes);
  const Reading after_first = read_memory();
  for (int round = 1; round < rounds; ++round) cycle(bytes);
  const Reading last = read_memory();
  const Reading first = after_first - before, later = last - after_first;

  // A driver sets itself up at first use. What tells a leak is that each round adds to the last.
  const auto larger = [](const Reading& reading) {
    return std::max(reading.host, reading.device.value_or(0));
  };
  const bool leaks = larger(later) > mebibytes(bytes) / 8;
  const char* verdict = leaks ? "is NOT given back: what stays grows with each round"
                        : larger(last - before) > mebibytes(bytes) / 2
                            ? "is kept after its first use, but reused: it doesn't grow"
                            : "is given back";
  if (leaks)
    findings.push_back(concat(kind,
                              " memory grew in a bare loop, so the driver or another process is at fault; "
                              "try again on an idle GPU, then another driver"));
  Json row = Json().set("kind", kind).set("rounds", rounds).set("block_mib", mebibytes(bytes));
  first.add_to(row, "first_");
  return later.add_to(row, "later_").set("grows", leaks).set("verdict", verdict);
}

Json cycle_host_memory(Findings& findings) {
  CachingAllocator allocator(make_host_driver());
  const auto cycle = [&](std::size_t bytes) {
    allocator.deallocate(std::memset(allocator.allocate(bytes), 1, bytes));
    allocator.trim();
  };
  return judge_cycles("host", std::min(32_MiB, allocator.available() / 8), cycle, findings);
}

Json measure_library(const std::string& file, int device) {
  const bool on_gpu = start_gpu(device);
  const Reading before = read_memory();
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  link_map* place = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&place)) != 0)
    throw Unavailable(dlerror());
  const std::vector<const void*> modules = kernel_modules(file, place->l_addr);
  const auto refused =
      on_gpu ? modules.size() - std::count_if(modules.begin(), modules.end(), load_kernels) : 0;

  Findings findings;
  if (!on_gpu) findings.emplace_back("there is no usable GPU, so only the cost on the host was measured");
  if (refused > 0)
    findings.push_back(
        concat("the driver refused ", refused, " of the modules; they may hold no code for this GPU"));
  Json cost = Json().set("modules", modules.size()).set("findings", findings);
  return (read_memory() - before).add_to(cost);
}

}  // namespace trainer::probe
