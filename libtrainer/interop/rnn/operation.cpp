#include "rnn/operation.hpp"

#include <bit>
#include <cstddef>
#include <utility>

#include "internal/context_state.hpp"
#include "internal/recomputation.hpp"

namespace trainer::c {
namespace {

using namespace internal;

constexpr std::size_t max_plans = 1024;
// Of a pass that may become a graph, over all its cells. cuDNN launches kernels for each, so longer graphs
// would take much memory, while the fused engine's few launches no longer count beside its kernels.
constexpr std::int64_t max_replayed_steps = 1024;

constexpr std::size_t size_of(Precision type) { return type == Precision::fp32 ? 4 : 2; }

/// The arrays that an engine works on: the caller's own, or else fp32 copies that live as long as this does.
class Staging {
 public:
  /// How the caller stores an array, how the engine gets it, and its elements.
  struct Form {
    Precision stored;
    Precision taken;
    std::size_t count;
  };

  Staging(Backend& backend, Arena& arena) : backend_(backend), arena_(arena) {}

  /// Null stays null in the first two.
  const void* input(const void* array, Form form) {
    if (array == nullptr || form.stored == form.taken) return array;
    float* copy = take(form.count);
    inputs_.push_back({array, form.stored, copy, Precision::fp32, form.count});
    return copy;
  }

  void* output(void* array, Form form) {
    if (array == nullptr || form.stored == form.taken) return array;
    float* copy = take(form.count);
    outputs_.push_back({copy, Precision::fp32, array, form.stored, form.count});
    return copy;
  }

  /// For an array that the engine adds to. With `from_zero`, what it holds is lost.
  void* sum(void* array, Form form, bool from_zero) {
    if (form.stored == form.taken) return from_zero ? clear(array, form.stored, form.count) : array;
    void* copy = zeros(Precision::fp32, form.count);
    outputs_.push_back({copy, Precision::fp32, array, form.stored, form.count, !from_zero});
    return copy;
  }

  void* zeros(Precision type, std::size_t count) {
    return clear(take((count * size_of(type) + 3) / sizeof(float)), type, count);
  }

  /// Before the engine runs, and after.
  void fill_inputs() const { backend_.convert(arena_, inputs_); }
  void deliver_outputs() const { backend_.convert(arena_, outputs_); }

  /// Lets the copies outlive this.
  std::vector<Buffer<float>> release() { return std::move(copies_); }

 private:
  float* take(std::size_t count) { return copies_.emplace_back(arena_.take<float>(count)).get(); }
  void* clear(void* array, Precision type, std::size_t count) {
    // Arrays that lie end to end, as in a flat gradient, are cleared as one.
    Conversion* last = inputs_.empty() ? nullptr : &inputs_.back();
    if (last != nullptr && last->from == nullptr && last->to_type == type &&
        static_cast<std::byte*>(last->to) + last->count * size_of(type) == array) {
      last->count += count;
    } else {
      inputs_.push_back({nullptr, type, array, type, count});
    }
    return array;
  }

  Backend& backend_;
  Arena& arena_;
  std::vector<Buffer<float>> copies_;
  std::vector<Conversion> inputs_;
  std::vector<Conversion> outputs_;
};

Precision type_taken(const RecurrentEngine& engine, Precision stored) {
  return engine.takes(stored) ? stored : Precision::fp32;
}

/// Those of x, y, h and c, and of their gradients.
std::array<Staging::Form, 4> forms_of(const RnnOperation& operation, const trainer_rnn_pass& pass) {
  const RecurrentShape& shape = operation.description().shape;
  const Precision stored = operation.description().data_type, taken = type_taken(operation.engine(), stored);
  const std::size_t rows = static_cast<std::size_t>(pass.steps) * pass.batch;
  const std::size_t states = static_cast<std::size_t>(shape.layers) * shape.directions * pass.batch;
  return {{{stored, taken, rows * shape.input},
           {stored, taken, rows * shape.output()},
           {stored, Precision::fp32, states * shape.state()},
           {stored, Precision::fp32, states * shape.hidden}}};
}

/// Sorts PyTorch's list into cells. `array(index, form)` gives an entry; missing biases are zeros.
template <class T>
std::vector<CellWeights<T>> cells_of(const RnnOperation& operation, Staging& staging, const auto& array) {
  const RnnDescription& description = operation.description();
  const RecurrentShape& shape = description.shape;
  const Precision type = type_taken(operation.engine(), description.weight_type);
  const std::size_t rows = static_cast<std::size_t>(shape.gates()) * shape.hidden;
  int index = 0;
  const auto next = [&](std::size_t count) -> T* {
    return array(index++, {description.weight_type, type, count});
  };
  const auto bias = [&]() -> T* { return description.bias ? next(rows) : staging.zeros(type, rows); };
  std::vector<CellWeights<T>> cells;
  cells.reserve(static_cast<std::size_t>(shape.layers) * shape.directions);
  for (int cell = 0; cell < shape.layers * shape.directions; ++cell) {
    cells.push_back(
        {next(rows * shape.input_of(cell / shape.directions)), next(rows * shape.state()), bias(), bias(),
         shape.projection > 0 ? next(static_cast<std::size_t>(shape.projection) * shape.hidden) : nullptr});
  }
  return cells;
}

/// The context's precision; if that is automatic, the rule's, unless it is less exact than the data.
Precision precision_for(const Context& context, const RnnDescription& description) {
  const Precision data = description.data_type;
  const bool automatic = context.options().precision == Precision::automatic;
  if (automatic && data == Precision::fp32) return data;
  const Backend& backend = context.state().backend();
  const Precision chosen = backend.choose_precision({&description.shape, 1});
  // Where the rule ever takes bf16, the fused engine runs either 16-bit type as it is, in half the memory of
  // fp32.
  const bool ever_bf16 =
      chosen == Precision::bf16 || backend.max_narrow_batch({&description.shape, 1}) < max_grid_rows;
  if (automatic && ever_bf16) return data;
  // fp16 lacks the range of bf16, and where the rule names it, the card may have no bf16.
  if (automatic && chosen == Precision::fp16 && data == Precision::bf16) return Precision::tf32;
  return chosen;
}

/// One bit for each thing besides the shape that changes which buffers a pass takes.
std::int32_t options_in_use(const trainer_rnn_pass& pass, const trainer_rnn_gradients* gradients) {
  const trainer_rnn_gradients of = gradients != nullptr ? *gradients : trainer_rnn_gradients{};
  const std::array<const void*, 13> arrays{pass.lengths, pass.resets, pass.h_0, pass.c_0, pass.h_n,
                                           pass.c_n,     gradients,   of.y,     of.h_n,   of.c_n,
                                           of.x,         of.h_0,      of.c_0};
  std::int32_t bits =
      (of.weights != nullptr ? 4 : 0) + (pass.for_backward != 0 ? 2 : 0) + (pass.dropout > 0 ? 1 : 0);
  for (const void* array : arrays) bits = 2 * bits + (array != nullptr ? 1 : 0);
  return bits;
}

}  // namespace

RnnOperation::RnnOperation(const Context& context, const RnnDescription& description)
    : context_(context),
      backend_(context.state().backend()),
      description_(description),
      uses_graphs_(context.location() == Location::device && context.options().caching &&
                   context.options().graphs) {
  backend_.with_device([&] {
    precision_ = precision_for(context_, description_);
    const bool recomputes = description_.recompute || context_.options().recompute;
    engine_ = recomputes ? make_recomputing_engine(backend_, description_.shape, precision_)
                         : backend_.make_engine(description_.shape, precision_);
  });
}

const MemoryPlan& RnnOperation::plan(const trainer_rnn_pass& pass, const trainer_rnn_gradients* gradients) {
  const std::array key{pass.steps, pass.batch, options_in_use(pass, gradients)};
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

  // The caller's arrays need not exist yet, so an address that nothing reads stands in for them.
  alignas(256) static std::byte stand_in;
  const std::vector<void*> table(description_.weight_arrays(), &stand_in);
  trainer_rnn_pass planned = pass;
  planned.weights = table.data();
  planned.x = planned.y = &stand_in;

  StepArena planner;
  std::vector<PlannedBuffer> after_forward;
  backend_.with_device([&] {
    const Kept kept = run_forward(planner, planned);
    after_forward = planner.requests();
    if (gradients == nullptr) return;
    trainer_rnn_gradients wanted = *gradients;
    if (wanted.weights != nullptr) wanted.weights = table.data();
    run_backward(planner, kept, planned, wanted);
  });
  // An engine may have tried a kernel out on the context's own stream, which the caller's doesn't follow.
  if (!context_.options().stream) backend_.synchronize();
  if (plans_.size() == max_plans) plans_.clear();
  return plans_.emplace(key, plan_memory(after_forward, planner.requests())).first->second;
}

void RnnOperation::forward(const MemoryPlan& plan, const trainer_rnn_pass& pass) {
  submit(pass, nullptr, [&] {
    PlannedArena arena(plan, pass.reserve, pass.workspace);
    run_forward(arena, pass);
  });
}

void RnnOperation::backward(const MemoryPlan& plan, const trainer_rnn_pass& pass,
                            const trainer_rnn_gradients& gradients) {
  submit(pass, &gradients, [&] {
    PlannedArena arena(plan, pass.reserve, pass.workspace);
    arena.set_planning(true);
    const Kept kept = run_forward(arena, pass);
    arena.set_planning(false);
    run_backward(arena, kept, pass, gradients);
  });
}

void RnnOperation::submit(const trainer_rnn_pass& pass, const trainer_rnn_gradients* gradients,
                          const std::function<void()>& work) {
  const RecurrentShape& shape = description_.shape;
  const bool is_short = std::int64_t{pass.steps} * shape.layers * shape.directions <= max_replayed_steps;
  backend_.with_stream(pass.stream, [&] {
    if (!uses_graphs_ || !is_short || backend_.is_capturing()) return work();
    replayer_.run(key_of(pass, gradients), work);
  });
}

Replayer::Key RnnOperation::key_of(const trainer_rnn_pass& pass,
                                   const trainer_rnn_gradients* gradients) const {
  const trainer_rnn_gradients of = gradients != nullptr ? *gradients : trainer_rnn_gradients{};
  Replayer::Key key;
  key.reserve(40 + 2 * description_.weight_arrays());
  for (const std::int32_t setting : {pass.steps, pass.batch, options_in_use(pass, gradients), of.overwrite,
                                     std::bit_cast<std::int32_t>(pass.dropout)})
    key.push_back(setting);
  key.push_back(pass.dropout > 0 ? pass.seed : 0);
  // The caller may have freed an array and got the same address again. That is all one to a kernel, but a
  // graph's copies and fills are bound to the allocation. Only our own kernels touch the weights.
  for (const void* array : std::array<const void*, 17>{
           pass.device_seed, pass.x, pass.lengths, pass.resets, pass.h_0, pass.c_0, pass.y, pass.h_n,
           pass.c_n, pass.workspace, pass.reserve, of.y, of.h_n, of.c_n, of.x, of.h_0, of.c_0}) {
    key.push_back(reinterpret_cast<std::uintptr_t>(array));
    if (array != nullptr) key.push_back(backend_.allocation_at(array));
  }
  for (const void* const* table : std::array<const void* const*, 2>{pass.weights, of.weights}) {
    for (int index = 0; table != nullptr && index < description_.weight_arrays(); ++index)
      key.push_back(reinterpret_cast<std::uintptr_t>(table[index]));
  }
  return key;
}

RnnOperation::Kept RnnOperation::run_forward(Arena& arena, const trainer_rnn_pass& pass) {
  const auto [x, y, h, c] = forms_of(*this, pass);
  Staging staging(backend_, arena);
  Kept kept;
  kept.weights = cells_of<const void>(*this, staging, [&](int index, Staging::Form form) {
    return staging.input(pass.weights[index], form);
  });
  RecurrentForward forward{.rows = {pass.steps, pass.batch, pass.lengths},
                           .weights = kept.weights,
                           .x = staging.input(pass.x, x),
                           .h_0 = floats(staging.input(pass.h_0, h)),
                           .c_0 = floats(staging.input(pass.c_0, c)),
                           .y = staging.output(pass.y, y),
                           .h_n = floats(staging.output(pass.h_n, h)),
                           .c_n = floats(staging.output(pass.c_n, c)),
                           .training = pass.for_backward != 0,
                           .resets = pass.resets,
                           .data_type = x.taken,
                           .weight_type = type_taken(*engine_, description_.weight_type)};
  // The key of the masks lies in the reserve, so backward finds it even if the caller's has moved on.
  void* const key =
      pass.dropout > 0 ? staging.zeros(Precision::fp32, sizeof(StepInputs) / sizeof(float)) : nullptr;
  static_assert(offsetof(StepInputs, key) == 0);
  forward.dropout = {static_cast<const StepInputs*>(key), mix(pass.seed, 0), pass.dropout};

  staging.fill_inputs();
  if (key != nullptr && pass.device_seed != nullptr && !arena.planning())
    backend_.copy(key, pass.device_seed, sizeof *pass.device_seed);
  kept.tape = engine_->forward(arena, forward);
  staging.deliver_outputs();
  if (!kept.tape) return {};

  kept.arrays = staging.release();
  std::erase_if(kept.arrays, [&](const Buffer<float>& copy) {
    const float* array = copy.get();
    return array == forward.h_n || array == forward.c_n ||
           (array == forward.x && !kept.tape->reads_input()) ||
           (array == forward.y && !kept.tape->reads_output());
  });
  return kept;
}

void RnnOperation::run_backward(Arena& arena, const Kept& kept, const trainer_rnn_pass& pass,
                                const trainer_rnn_gradients& gradients) {
  const auto [x, y, h, c] = forms_of(*this, pass);
  Staging staging(backend_, arena);
  std::vector<CellWeights<void>> cells;
  if (gradients.weights != nullptr) {
    cells = cells_of<void>(*this, staging, [&](int index, Staging::Form form) {
      return staging.sum(gradients.weights[index], form, gradients.overwrite != 0);
    });
  }
  const RecurrentBackward backward{
      .gradients = cells,
      .dy = gradients.y != nullptr ? staging.input(gradients.y, y) : staging.zeros(y.taken, y.count),
      .dh_n = floats(staging.input(gradients.h_n, h)),
      .dc_n = floats(staging.input(gradients.c_n, c)),
      .dx = staging.output(gradients.x, x),
      .dh_0 = floats(staging.output(gradients.h_0, h)),
      .dc_0 = floats(staging.output(gradients.c_0, c))};
  staging.fill_inputs();
  kept.tape->backward(arena, backward);
  staging.deliver_outputs();
}

}  // namespace trainer::c
