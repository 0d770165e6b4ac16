// trainer-probe COMMAND DEVICE [MODE [FILE]]: measures one thing and hands its parent a JSON object.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "apps/doctor/probe/probe.hpp"
#include "internal/child_process.hpp"

namespace {

using namespace trainer::probe;

Json measure(const std::vector<std::string>& arguments) {
  const std::string& command = arguments.at(0);
  const int device = std::stoi(arguments.at(1));
  if (command == "versions") return describe_cuda(device);
  if (command == "allocator") return time_device_allocators(device);
  if (command == "handles") return measure_leases(device);
  if (command == "cap") return measure_cap_without_pool(device);
  if (command == "cycles") {
    Findings findings;
    Json kinds = Json().push(cycle_host_memory(findings));
    if (arguments.at(2) == "gpu") cycle_gpu_memory(device, kinds, findings);
    return Json().set("kinds", kinds).set("findings", findings);
  }
  // The driver reads these as it starts.
  for (const char* variable : {"CUDA_MODULE_LOADING", "CUDA_MODULE_DATA_LOADING"})
    setenv(variable, arguments.at(2).c_str(), 1);
  return command == "library" ? measure_library(arguments.at(3), device) : measure_vendor_libraries(device);
}

std::string answer(const std::vector<std::string>& arguments) {
  try {
    return measure(arguments).dump();
  } catch (const std::exception& failure) {
    return Json().set("unavailable", failure.what()).dump();
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    trainer::internal::ParentProcess parent;
    const std::string text = answer({argv + 1, argv + argc});
    const std::size_t length = text.size();
    std::memcpy(parent.share(length), text.data(), length);
    // A measured library's exit handlers need not run.
    std::_Exit(parent.send(&length, sizeof length) ? 0 : 1);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "trainer-probe: %s\n", failure.what());
    return 2;
  }
}
