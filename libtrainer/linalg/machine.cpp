// What a solver runs on outside of tests.
#include <algorithm>
#include <utility>

#include <trainer/driver.hpp>

#include "internal/context_state.hpp"
#include "internal/cuda_module.hpp"
#include "internal/helper.hpp"
#include "internal/machine.hpp"
#include "internal/shared_library.hpp"

namespace trainer::linalg {
namespace {

class ContextMemory final : public Memory {
 public:
  explicit ContextMemory(Context context) : context_(std::move(context)) {}

  Location location() const override { return context_.location(); }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return context_.state().allocate(bytes, Use::workspace);
  }
  void transfer(void* to, const void* from, std::size_t stride, std::size_t bytes,
                std::size_t runs) override {
    internal::Backend& backend = context_.state().backend();
    backend.with_device([&] {
      if (stride == bytes) {
        backend.copy(to, from, bytes * runs);
      } else {
        backend.copy(to, bytes, from, stride, bytes, runs);
      }
      backend.synchronize();
    });
  }

 private:
  Context context_;
};

bool on_gpu(const std::shared_ptr<const Context>& context) {
  return context && context->location() == Location::device;
}

std::unique_ptr<Gpu> make_gpu(const std::shared_ptr<const Context>& context, const SolverOptions& options) {
  const bool isolated = options.placement == Placement::isolated ||
                        (options.placement == Placement::automatic && options.isolate);
  if (!isolated) return make_local_gpu(context, options);
  const auto survey = [ordinal = gpu_ordinal(context, options)] {
    return internal::cuda_module().solvers().survey(ordinal);
  };
  const auto command = [survey] {
    const std::string ordinal = std::to_string(survey().ordinal);
    return std::vector{internal::module_path(helper_program), ordinal};
  };
  const auto room = [survey, context] {
    const internal::SolverSurvey card = survey();
    GpuRoom room = on_gpu(context) ? room_in(*context) : GpuRoom{};
    room.free = card.free;
    room.startup = card.context_cost + card.solver_cost;
    return room;
  };
  const auto give_way = [context] {
    if (on_gpu(context)) context->trim();
  };
  return make_helper_gpu({command, room, give_way}, options);
}

/// Reading the system's figures takes longer than a small solve, which can do with the last reading.
std::function<std::size_t(std::size_t)> host_gauge(const std::shared_ptr<const Context>& context) {
  return [context, last = std::size_t{0}](std::size_t needed) mutable {
    if (needed >= std::min<std::size_t>(last / 16, 16_MiB)) last = make_host_driver()->capacity().free;
    if (!context || on_gpu(context)) return last;
    const GpuRoom room = room_in(*context);
    return std::min(last + room.cached, room.under_limit);
  };
}

}  // namespace

std::shared_ptr<Memory> make_context_memory(const Context& context) {
  return std::make_shared<ContextMemory>(context);
}

GpuRoom room_in(const Context& context) {
  const AllocatorStatistics held = context.allocator().statistics();
  const std::size_t idle = context.state().arena_capacity();  // it gives way as the cache does
  GpuRoom room{.cached = held.cached() + idle,
               .under_limit = held.limit == 0 ? unlimited : held.limit - held.in_use + idle};
  // The host program's pool may hold the whole card, and is then all that there is to draw on.
  const std::shared_ptr<Upstream>& upstream = context.options().upstream;
  if (const std::size_t pooled = upstream ? upstream->available() : unlimited; pooled < unlimited / 2) {
    room.cached += pooled;
    room.under_limit = std::min(room.under_limit, room.cached);
  }
  return room;
}

int gpu_ordinal(const std::shared_ptr<const Context>& context, const SolverOptions& options) {
  return on_gpu(context) ? std::stoi(context->device().substr(sizeof "cuda")) : options.gpu;
}

Machine real_machine(const std::shared_ptr<const Context>& context, const SolverOptions& options) {
  Machine machine{.gpu = make_gpu(context, options),
                  .host = {std::shared_ptr<void>(), &heap()},
                  .host_available = host_gauge(context)};
  if (context) {
    (on_gpu(context) ? machine.device : machine.host) = make_context_memory(*context);
    machine.log = [context](LogLevel level, std::string_view message) { context->log(level, message); };
  }
  return machine;
}

}  // namespace trainer::linalg
