#include "libraries.hpp"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <cusolver_common.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <vector>

#include <trainer/detail/concat.hpp>
#include <trainer/error.hpp>

#include "costs.hpp"

namespace trainer::internal::cuda {
namespace {

using detail::concat;

std::vector<std::string> search_folders() {
  std::vector<std::string> folders = {""};  // the loader's own search
  for (const char* variable : {"CUDNN_ROOT", "CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != 0) {
      folders.insert(folders.end(), {concat(root, "/lib64/"), concat(root, "/lib/")});
    }
  }
#ifdef TRAINER_CUDA_LIBRARY_DIR
  folders.emplace_back(TRAINER_CUDA_LIBRARY_DIR "/");
#endif
  folders.emplace_back("/usr/local/cuda/lib64/");
  return folders;
}

// The result is never destroyed, since a context in a global may call a library after this module's statics
// have gone.
const SharedLibrary& load(const char* name, const char* stem, int major) {
  const std::string file = concat(stem, ".so.", major);
  const SharedLibrary* library = nullptr;
  std::string first_reason;
  charge(name, [&] {
    for (const std::string& folder : search_folders()) {
      try {
        library = new SharedLibrary(folder + file);
        return;
      } catch (const Unavailable& failure) {
        if (first_reason.empty()) first_reason = failure.what();
      }
    }
    throw Unavailable(concat(first_reason, "; install ", name, ' ', major, " for CUDA ",
                             CUDART_VERSION / 1000, ", or add its folder to LD_LIBRARY_PATH"));
  });
  return *library;
}

[[noreturn]] void fail(const char* call, bool out_of_memory, const std::string& reason) {
  // The libraries report some failed allocations as internal errors, and only the runtime knows better.
  if (cudaGetLastError() == cudaErrorMemoryAllocation || out_of_memory) {
    throw OutOfMemory(concat(call, " ran out of memory (", reason,
                             "); free memory on the GPU, or set a memory limit that leaves it room"));
  }
  throw DeviceError(concat(call, " failed: ", reason));
}

}  // namespace

const SharedLibrary& cudnn_library() {
  static const SharedLibrary& library = []() -> const SharedLibrary& {
    cublaslt_library();  // cuDNN loads it by name alone, and ends the process if it isn't found
    const SharedLibrary& cudnn = load("cuDNN", "libcudnn", CUDNN_MAJOR);
    // One for another CUDA has the same file name, and would look for another cuBLASLt.
    const std::size_t built_for =
        cudnn.symbol<decltype(cudnnGetCudartVersion)>("cudnnGetCudartVersion")() / 1000;
    if (built_for != CUDART_VERSION / 1000) {
      throw Unavailable(concat("the cuDNN that was found is built for CUDA ", built_for,
                               "; install the one for CUDA ", CUDART_VERSION / 1000,
                               ", or put its folder first in LD_LIBRARY_PATH"));
    }
    return cudnn;
  }();
  return library;
}

const SharedLibrary& cublaslt_library() {
  static const SharedLibrary& library = load("cuBLASLt", "libcublasLt", CUBLAS_VER_MAJOR);
  return library;
}

const SharedLibrary& cublas_library() {
  cublaslt_library();
  static const SharedLibrary& library = load("cuBLAS", "libcublas", CUBLAS_VER_MAJOR);
  return library;
}

const SharedLibrary& cusolver_library() {
  cublas_library();
  static const SharedLibrary& library = load("cuSOLVER", "libcusolver", CUSOLVER_VER_MAJOR);
  return library;
}

const SharedLibrary& nccl_library() {
  static const SharedLibrary& library = load("NCCL", "libnccl", 2);
  return library;
}

void check_cudnn(int status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::string reason =
      TRAINER_SYMBOL(cudnn_library(), cudnnGetErrorString)(static_cast<cudnnStatus_t>(status));
  std::array<char, 512> details{};
  TRAINER_SYMBOL(cudnn_library(), cudnnGetLastErrorString)(details.data(), details.size() - 1);
  if (details[0] != 0) reason += concat(": ", details.data());
  if (status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
      status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH) {
    throw Unavailable(
        concat(call, " failed: ", reason, "; put the folder of one whole cuDNN on LD_LIBRARY_PATH"));
  }
  fail(call,
       status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
           status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED,
       reason);
}

void check_cublas(int status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(call, status == CUBLAS_STATUS_ALLOC_FAILED,
       TRAINER_SYMBOL(cublaslt_library(), cublasLtGetStatusString)(static_cast<cublasStatus_t>(status)));
}

void check_cusolver(int status, const char* call) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  // cuSOLVER has no call that names a status.
  constexpr std::array names = {"success",          "not initialised",    "allocation failed",
                                "invalid value",    "wrong architecture", "mapping error",
                                "execution failed", "internal error",     "matrix type not supported",
                                "not supported"};
  const bool named = status > 0 && status < static_cast<int>(names.size());
  fail(call, status == CUSOLVER_STATUS_ALLOC_FAILED, named ? names[status] : concat("status ", status));
}

}  // namespace trainer::internal::cuda
