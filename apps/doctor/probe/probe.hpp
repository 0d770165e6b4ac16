#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <trainer/detail/json.hpp>

namespace trainer::probe {

using detail::Json;
using Findings = std::vector<std::string>;

/// Memory in use, in MiB.
struct Reading {
  double host = 0;
  std::optional<double> device;  ///< None until the GPU is started.

  Reading operator-(const Reading& earlier) const;
  /// Sets PREFIXhostSUFFIX_mib, and the same for the device.
  Json& add_to(Json& object, const std::string& prefix = "", const std::string& suffix = "") const;
};

Reading read_memory();

/// Calls `cycle`, which must allocate, use and free that many bytes, over and over, and judges what stays.
Json judge_cycles(const std::string& kind, std::size_t bytes, const std::function<void(std::size_t)>& cycle,
                  Findings& findings);
Json cycle_host_memory(Findings& findings);

/// Loads a library and its kernels.
Json measure_library(const std::string& file, int device);

// A build without CUDA has stand-ins for the rest.

/// Starts a CUDA context. False if there is no usable GPU.
bool start_gpu(int device);
std::optional<double> device_used_mib();
/// Hands a library's module of kernels to the driver, as its own CUDA runtime would at its first call.
bool load_kernels(const void* fat_binary);

Json describe_cuda(int device);
Json measure_vendor_libraries(int device);
void cycle_gpu_memory(int device, Json& kinds, Findings& findings);
Json time_device_allocators(int device);
Json measure_leases(int device);
/// What the cap's number of handles costs when made directly, and what threads cost that use no handle.
Json measure_cap_without_pool(int device);

}  // namespace trainer::probe
