// A cuDNN that is built for the CUDA version MOCK_CUDNN_CUDA, such as 12080, and can do nothing but say so.
#include <cstddef>
#include <cstdlib>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t cudnnGetCudartVersion() {
  const char* version = std::getenv("MOCK_CUDNN_CUDA");
  return version != nullptr ? std::strtoul(version, nullptr, 10) : 0;
}
