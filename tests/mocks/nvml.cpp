// An NVML that knows devices only by UUIDs that start with MOCK_NVML_KIND, "GPU" for a card or "MIG" for a
// slice. Each has MOCK_NVML_FREE MiB free. It lists no processes.
#include <cstdlib>
#include <string_view>

namespace {

constexpr int not_supported = 3;
constexpr int not_found = 6;

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByUUID(const char* uuid, void** device) {
  static char only = 0;
  if (!std::string_view(uuid).starts_with(setting("MOCK_NVML_KIND"))) return not_found;
  *device = &only;
  return 0;
}

int nvmlDeviceGetMemoryInfo(void* /*device*/, unsigned long long* total_free_used) {
  total_free_used[0] = total_free_used[1] = std::strtoull(setting("MOCK_NVML_FREE"), nullptr, 10) << 20U;
  total_free_used[2] = 0;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* /*device*/, unsigned* /*count*/, void* /*processes*/) {
  return not_supported;
}
}
// NOLINTEND(readability-identifier-naming)
