#pragma once

#include <filesystem>
#include <string>

namespace test {

/// The setting of the environment that gives a process a mock: "cudnn", "nccl" or "nvml".
inline std::string preloading(const std::string& mock) {
  const std::filesystem::path programs = std::filesystem::canonical("/proc/self/exe").parent_path();
  return "LD_PRELOAD=" + (programs / ("libmock_" + mock + ".so")).string();
}

}  // namespace test
