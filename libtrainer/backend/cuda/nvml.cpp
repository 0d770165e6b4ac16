// NVML's header is an optional part of the toolkit, so its few calls are declared here. Each returns zero for
// success.
#include "nvml.hpp"

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include <trainer/cuda_driver.hpp>

#include "internal/process_memory.hpp"
#include "internal/shared_library.hpp"

namespace trainer::internal::cuda::nvml {
namespace {

template <class... Parameters>
bool call(const char* name, Parameters... arguments) {
  try {
    return SharedLibrary("libnvidia-ml.so.1").symbol<int(Parameters...)>(name)(arguments...) == 0;
  } catch (const Unavailable&) {
    return false;
  }
}

bool is_started() {
  static const bool started = call("nvmlInit_v2");
  return started;
}

/// By its UUID, since the slices of a card share a PCI address. The driver's call gives a slice's own.
void* find_device(int ordinal) {
  using detail::cuda_entry_point;
  CUdevice card = 0;
  CUuuid id{};
  detail::cuda_require(cuda_entry_point<decltype(cuDeviceGet)>("cuDeviceGet")(&card, ordinal), "cuDeviceGet");
  detail::cuda_require(cuda_entry_point<decltype(cuDeviceGetUuid)>("cuDeviceGetUuid")(&id, card),
                       "cuDeviceGetUuid");
  std::string uuid;
  for (int i = 0; i < 16; ++i) {
    const auto byte = static_cast<unsigned char>(id.bytes[i]);
    if (i == 4 || i == 6 || i == 8 || i == 10) uuid += '-';
    uuid += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  void* device = nullptr;
  for (const char* kind : {"GPU-", "MIG-"}) {
    if (call("nvmlDeviceGetHandleByUUID", (kind + uuid).c_str(), &device)) return device;
  }
  return nullptr;
}

/// Null if NVML doesn't know it.
void* device_of(int ordinal) {
  static std::mutex mutex;
  static auto* const found = new std::map<int, void*>;  // never destroyed, for threads that outlive main
  const std::lock_guard lock(mutex);
  if (!found->contains(ordinal)) found->emplace(ordinal, is_started() ? find_device(ordinal) : nullptr);
  return found->at(ordinal);
}

}  // namespace

void start() { is_started(); }

std::optional<std::size_t> free_memory(int ordinal) {
  struct {
    unsigned long long total, free, used;
  } memory{};
  void* device = device_of(ordinal);
  if (device == nullptr || !call("nvmlDeviceGetMemoryInfo", device, &memory)) return std::nullopt;
  return memory.free;
}

std::optional<std::size_t> used_by_this_process(int ordinal) {
  struct Process {
    unsigned id;
    unsigned long long used;  // all ones if it is unknown
    unsigned gpu_instance, compute_instance;
  };
  void* device = device_of(ordinal);
  unsigned count = 256;
  std::vector<Process> processes(count);
  if (device == nullptr || !call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data()))
    return std::nullopt;
  processes.resize(count);
  for (const Process& process : processes) {
    if (process.id == process_id() && process.used != ~0ULL) return process.used;
  }
  return std::nullopt;
}

}  // namespace trainer::internal::cuda::nvml
