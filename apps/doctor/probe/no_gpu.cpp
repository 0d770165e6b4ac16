#include "apps/doctor/probe/probe.hpp"

namespace trainer::probe {
namespace {

[[noreturn]] void refuse() {
  throw Unavailable(
      "this build has no CUDA; for a GPU, build where the CUDA Toolkit and cuDNN 9 are installed");
}

}  // namespace

bool start_gpu(int) { return false; }
std::optional<double> device_used_mib() { return std::nullopt; }
bool load_kernels(const void*) { return false; }

Json describe_cuda(int) { refuse(); }
Json measure_vendor_libraries(int) { refuse(); }
void cycle_gpu_memory(int, Json&, Findings&) { refuse(); }
Json time_device_allocators(int) { refuse(); }
Json measure_leases(int) { refuse(); }
Json measure_cap_without_pool(int) { refuse(); }

}  // namespace trainer::probe
