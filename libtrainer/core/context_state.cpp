#include "internal/context_state.hpp"

#include <algorithm>
#include <charconv>

#include <trainer/detail/concat.hpp>

#include "internal/logger.hpp"
#include "internal/process_memory.hpp"
#include "internal/shared_library.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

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

std::unique_ptr<Backend> make_backend(const ContextOptions& options, const LogSink& log) {
  if (options.threads < 0) throw InvalidArgument(concat("threads must not be negative: ", options.threads));
  if (options.device == "cpu") {
    if (options.stream) throw InvalidArgument("a context on the CPU can't run on a CUDA stream");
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

}  // namespace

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
    if (found == nullptr)
      throw Unavailable(concat(path, " is not of version " TRAINER_VERSION "; reinstall"));
    return *found;
  }();
  return loaded;
}

ContextState::ContextState(const ContextOptions& options)
    : options_(options),
      log_(make_logger(options.log, options.log_level)),
      backend_(make_backend(options, log_)),
      device_(backend_->device()),
      description_(backend_->description()) {
  log(LogLevel::debug, concat("context on ", device_, " (", description_, ")"));
}

ContextState::~ContextState() { drop_arena(); }

std::shared_ptr<void> ContextState::allocate(std::size_t bytes, Use use) {
  const auto take = [&] {
    return backend_->allocator().allocate(std::max<std::size_t>(bytes, 1), backend_->stream(), use);
  };
  void* block = nullptr;
  try {
    block = take();
  } catch (const OutOfMemory&) {
    if (arena_ == nullptr || inside_pass_) throw;
    drop_arena();
    block = take();
  }
  peak_live_ = peak_live();
  return {block, [self = shared_from_this()](void* done) { self->backend_->allocator().deallocate(done); }};
}

void ContextState::reserve_arena(const ArenaUsage& planned) {
  refuse_inside_pass();
  const ArenaUsage peak = planned.live() > arena_peak_.live() ? planned : arena_peak_;
  if (options_.caching && planned.extent > arena_capacity_) {
    drop_arena();
    arena_ = backend_->allocator().allocate(planned.extent, backend_->stream(), Use::activations);
    arena_capacity_ = planned.extent;
  }
  arena_peak_ = peak;
  peak_live_ = std::max(peak_live_, live_beside_arena() + planned.live());
}

void ContextState::with_arena(const std::function<void(Arena&)>& pass) {
  refuse_inside_pass();
  StepArena arena = options_.caching
                        ? StepArena(arena_, arena_capacity_)
                        : StepArena([this](auto bytes, Use use) { return allocate(bytes, use); });
  inside_pass_ = true;
  try {
    backend_->with_device([&] { pass(arena); });
  } catch (...) {
    inside_pass_ = false;
    throw;
  }
  inside_pass_ = false;
}

void ContextState::trim() {
  refuse_inside_pass();
  drop_arena();
  backend_->trim();
}

std::size_t ContextState::peak_live() const { return std::max(peak_live_, live_beside_arena()); }

std::size_t ContextState::live_beside_arena() const {
  return backend_->allocator().statistics().in_use - arena_capacity_;
}

Cost ContextState::memory_in_use() const {
  const std::optional<DeviceAccounts> accounts = backend_->accounts();
  return {static_cast<std::int64_t>(resident_memory().anonymous()),
          static_cast<std::int64_t>(accounts ? accounts->used : 0)};
}

void ContextState::refuse_inside_pass() const {
  if (inside_pass_) throw InvalidArgument("a layer or loss can't run or trim the context that is running it");
}

void ContextState::drop_arena() {
  graphs_.clear();
  if (arena_ != nullptr) backend_->allocator().deallocate(arena_);
  arena_ = nullptr;
  arena_capacity_ = 0;
  arena_peak_ = {};
}

}  // namespace trainer::internal
