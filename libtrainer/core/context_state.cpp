#include "internal/context_state.hpp"

#include <algorithm>
#include <thread>

#include <trainer/detail/messages.hpp>

#include "internal/feeder.hpp"
#include "internal/scope_exit.hpp"
#include "internal/threads.hpp"

namespace trainer::internal {

int thread_count(const ContextOptions& options) {
  if (options.threads > 0) return options.threads;
  if (!options.group) return usable_processors();
  // The ranks of a machine share its processors, unless their launcher has dealt those out already.
  const int share = static_cast<int>(std::thread::hardware_concurrency()) / options.group->local_size();
  return std::clamp(share, 1, usable_processors());
}

ContextState::ContextState(const ContextOptions& options)
    : options_(options),
      log_(make_logger(options.log, options.log_level)),
      backend_(make_backend(options, log_)),
      device_(backend_->device()),
      description_(backend_->description()),
      feeder_(std::make_unique<Feeder>(*backend_, options, log_)) {
  log(LogLevel::debug, concat("context on ", device_, " (", description_, ")"));
}

ContextState::~ContextState() {
  const NoCancellation whole;
  drop_arena();
  feeder_.reset();
  backend_.reset();
}

void* ContextState::take(std::size_t bytes, Use use) {
  const auto attempt = [&] {
    return backend_->allocator().allocate(std::max<std::size_t>(bytes, 1), backend_->stream(), use);
  };
  if (feeder_->resident_bytes() == 0) return attempt();
  try {
    return attempt();
  } catch (const OutOfMemory&) {
    drop_data_sets();
    return attempt();
  }
}

void ContextState::drop_data_sets() {
  if (feeder_->give_way())
    log(LogLevel::info, concat("memory is short on ", device_, ", so batches are now gathered on the host"));
}

std::shared_ptr<void> ContextState::allocate(std::size_t bytes, Use use) {
  void* block = nullptr;
  try {
    block = take(bytes, use);
  } catch (const OutOfMemory&) {
    if (arena_ == nullptr || inside_pass_) throw;
    drop_arena();
    block = take(bytes, use);
  }
  peak_live_ = peak_live();
  return {block, [self = shared_from_this()](void* done) { self->backend_->allocator().deallocate(done); }};
}

std::size_t ContextState::room_for_arena() const {
  const std::size_t data = feeder_->resident_bytes();
  return arena_capacity_ + data + backend_->available();
}

void ContextState::reserve_arena(const ArenaUsage& planned) {
  refuse_inside_pass();
  const ArenaUsage peak = planned.live() > arena_peak_.live() ? planned : arena_peak_;
  if (options_.caching && planned.extent > arena_capacity_) {
    drop_arena();
    // The allocation could succeed by taking what the backend keeps for its libraries.
    if (feeder_->resident_bytes() > 0 && planned.extent > backend_->available()) drop_data_sets();
    arena_ = take(planned.extent, Use::activations);
    arena_capacity_ = planned.extent;
  }
  arena_peak_ = peak;
  peak_live_ = std::max(peak_live_, live_beside_arena() + planned.live());
}

void ContextState::with_arena(const ArenaPlan& plan, const std::function<void(Arena&)>& pass) {
  refuse_inside_pass();
  StepArena arena = options_.caching
                        ? StepArena(arena_, arena_capacity_, plan.offsets)
                        : StepArena([this](auto bytes, Use use) { return allocate(bytes, use); });
  const NoCancellation whole;
  inside_pass_ = true;
  const ScopeExit leave([this] { inside_pass_ = false; });
  backend_->with_device([&] { pass(arena); });
}

void ContextState::trim() {
  refuse_inside_pass();
  drop_arena();
  feeder_->give_way();
  feeder_->try_again();
  backend_->trim();
}

std::size_t ContextState::peak_live() const { return std::max(peak_live_, live_beside_arena()); }

std::size_t ContextState::live_beside_arena() const {
  return backend_->allocator().statistics().in_use - arena_capacity_;
}

void ContextState::refuse_inside_pass() const {
  require(!inside_pass_, "a layer or loss can't run or trim the context that is running it");
}

void ContextState::drop_arena() {
  graphs_.clear();
  if (arena_ != nullptr) backend_->allocator().deallocate(arena_);
  arena_ = nullptr;
  arena_capacity_ = 0;
  arena_peak_ = {};
}

}  // namespace trainer::internal
