#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include <trainer/linalg.hpp>

namespace test {

/// The path of one of programs/, which are built beside the tests.
inline std::string program(const char* name) {
  return std::filesystem::canonical("/proc/self/exe").replace_filename(name);
}

/// What the program first_solve reports.
struct FirstSolve {
  bool right = false;
  trainer::linalg::Placement where{};
  trainer::linalg::Reason reason{};
  bool loaded_cuda = false, loaded_cusolver = false, loaded_blas = false, has_context = false;
  std::size_t free = 0;  ///< On the GPU, if CUDA is loaded.
};

}  // namespace test
