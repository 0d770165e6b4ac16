#include "internal/context_state.hpp"

#include <algorithm>

#include <trainer/detail/concat.hpp>

#include "internal/logger.hpp"
#include "internal/process_memory.hpp"

namespace trainer::internal {

using detail::concat;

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
