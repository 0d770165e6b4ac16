// Picks the backend that a context asks for, and loads the modules.
#include <charconv>

#include <trainer/detail/messages.hpp>

#include "internal/cpu_backend.hpp"
#include "internal/cuda_module.hpp"
#include "internal/reducer.hpp"
#include "internal/shared_library.hpp"

namespace trainer::internal {
namespace {

int parse_ordinal(const std::string& device) {
  if (device == "auto" || device == "cuda") return -1;
  constexpr std::string_view prefix = "cuda:";
  if (device.starts_with(prefix)) {
    int ordinal = -1;
    const char* end = device.data() + device.size();
    const auto [stop, failure] = std::from_chars(device.data() + prefix.size(), end, ordinal);
    if (failure == std::errc() && stop == end && ordinal >= 0) return ordinal;
  }
  throw InvalidArgument(concat("unknown device \"", device, "\"; use auto, cpu, cuda or cuda:N"));
}

/// The MPI module's one exported function. It gives null if the module is of another version.
using JoinFunction = Communicator*(const char* version, const void* communicator);

JoinFunction* load_mpi_module() {
  try {
    return SharedLibrary(module_path("libtrainer_mpi.so")).symbol<JoinFunction>("trainer_mpi_join");
  } catch (const Unavailable& missing) {
    throw Unavailable(concat("distributed training needs MPI (", missing.what(),
                             "); install Open MPI with its headers, and build again"));
  }
}

}  // namespace

std::unique_ptr<Backend> make_backend(const ContextOptions& options, const LogSink& log) {
  require(options.threads >= 0, "threads must not be negative: ", options.threads);
  if (options.device == "cpu") {
    require(!options.stream, "a context on the CPU can't run on a CUDA stream");
    return make_cpu_backend(options);
  }
  const int ordinal = parse_ordinal(options.device);
  // A caller's stream or allocator belongs to a GPU, and an engine exists only there.
  const bool may_fall_back =
      options.device == "auto" && !options.stream && !options.upstream && options.engine == Engine::automatic;
  try {
    return cuda_module().make_backend(options, ordinal, log);
  } catch (const Error& failure) {
    if (!may_fall_back) throw;
    log(LogLevel::info, concat("using the CPU: ", failure.what()));
    return make_cpu_backend(options);
  }
}

CudaModule& cuda_module() {
  static CudaModule& loaded = []() -> CudaModule& {
    std::string path;
    try {
      path = module_path("libtrainer_cuda.so");
    } catch (const Unavailable& missing) {
      throw Unavailable(concat("this build has no CUDA module (", missing.what(),
                               "); build where the CUDA Toolkit and cuDNN 9 are installed"));
    }
    auto* entry = SharedLibrary(path).symbol<CudaModule*(const char*)>("trainer_cuda_module");
    CudaModule* found = entry(TRAINER_VERSION);
    require<Unavailable>(found != nullptr, path, " is not of version " TRAINER_VERSION "; reinstall");
    return *found;
  }();
  return loaded;
}

std::unique_ptr<Communicator> make_communicator(const GroupOptions& options) {
  std::unique_ptr<Communicator> joined(load_mpi_module()(TRAINER_VERSION, options.communicator));
  require<Unavailable>(joined, "the MPI module is of another version than the library; reinstall both");
  return joined;
}

}  // namespace trainer::internal
