#include "internal/runner.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include <trainer/detail/messages.hpp>

#include "internal/carried_guard.hpp"
#include "internal/context_state.hpp"
#include "internal/model_state.hpp"
#include "internal/planning_arena.hpp"

namespace trainer::internal {
namespace {

using detail::format_bytes;

constexpr std::size_t max_plans = 256;
// A graph freezes addresses. A caller with a few buffers gets a graph for each; one with more gets copies.
constexpr std::size_t max_device_addresses = 24;

int ceil_div(int total, int part) { return (total + part - 1) / part; }

/// Whether padding gives the same steps to two fields that differ in theirs.
bool padding_confuses(const Batch& batch) {
  for (const Batch::Field& one : batch.fields()) {
    for (const Batch::Field& other : batch.fields()) {
      const int steps = one.second.steps(), others = other.second.steps();
      if (steps != others && bucket_of(steps) == bucket_of(others)) return true;
    }
  }
  return false;
}

}  // namespace

Runner::Runner(ModelState& model, Mode mode, Program::Body body, Capture capture)
    : model_(model),
      mode_(mode),
      body_(std::move(body)),
      capture_(capture),
      uses_graphs_(model.context.location() == Location::device && model.context.options().caching &&
                   model.context.options().graphs) {}

Runner::~Runner() { forget_plans(); }

void Runner::forget_plans() {
  for (const auto& entry : plans_) model_.context.state().graphs().erase(&entry.second);
  plans_.clear();
}

BatchLayout Runner::lay_out(const Batch& batch, const RunOptions& options, bool pads) {
  require(batch.size() != 0, "the batch is empty");
  require(options.first >= 0 && options.first < batch.size() && options.count >= 0 &&
              options.count <= batch.size() - options.first,
          "a batch of ", batch.size(), " has no ", options.count, " sequences from ", options.first, " on");
  for (const auto& [name, field] : batch.fields()) {
    for (const Tensor* tensor : {&field.values, &field.lengths}) {
      if (tensor->location() == Location::device && device_addresses_.size() <= max_device_addresses) {
        device_addresses_.insert(tensor->address());
      }
    }
  }
  const int count = options.count > 0 ? options.count : batch.size() - options.first;
  const bool in_place = device_addresses_.size() <= max_device_addresses;
  return {batch, {options.first, count, pads, in_place}, model_.context.location()};
}

std::vector<Tensor> Runner::call_body(Arena& arena, const BatchLayout& layout,
                                      const std::shared_ptr<void>& block, Demands* demands) {
  const auto* header = static_cast<const BatchLayout::Header*>(block.get());
  PassState state{model_.context,
                  model_.context.state().backend(),
                  arena,
                  mode_,
                  model_.precision,
                  layout.place(block),
                  &header->inputs,
                  &header->one};
  state.recomputes = model_.recomputes;
  if (arena.planning()) PlanningArena::make_lengths_full(state.batch);
  Pass pass(state);
  std::vector<Tensor> results = body_(pass);
  if (demands != nullptr) *demands = std::move(state.demands);
  return results;
}

Runner::Plan Runner::make_plan(const BatchLayout& layout) {
  Plan plan;
  PlanningArena arena(model_);
  Backend& backend = model_.context.state().backend();
  const auto trace = [&] {
    const auto block = arena.take_bytes(layout.bytes(), Use::activations);
    for (const Tensor& result : call_body(arena, layout, block, &plan.demands))
      plan.shapes.push_back(result.shape());
  };
  // Libraries load their kernels when they are asked what they would run.
  backend.load_kernels([&] { backend.with_device(trace); });
  plan.arena = arena.plan();
  return plan;
}

Runner::Planned Runner::plan_for(const Batch& batch, const RunOptions& options, bool pads) {
  model_.build();
  if (std::exchange(revision_, model_.revision) != model_.revision) forget_plans();
  BatchLayout layout = lay_out(batch, options, pads && model_.context.location() == Location::device);
  auto found = plans_.find(layout.key());
  if (found == plans_.end()) {
    if (layout.is_padded()) make_plan(lay_out(batch, options, false));  // so that errors give the true shapes
    Plan plan;
    try {
      plan = make_plan(layout);
    } catch (const InvalidArgument&) {
      if (!layout.is_padded()) throw;
      plan.refuses_padding = true;
    }
    if (plans_.size() == max_plans) {
      const auto oldest =
          std::ranges::min_element(plans_, {}, [](auto& entry) { return entry.second.used_at; });
      model_.context.state().graphs().erase(&oldest->second);
      plans_.erase(oldest);
    }
    found = plans_.emplace(layout.key(), std::move(plan)).first;
  }
  found->second.used_at = ++clock_;
  if (found->second.refuses_padding && pads) return plan_for(batch, options, false);
  return {std::move(layout), found->second};
}

Graph* Runner::capture(Plan& plan, const BatchLayout& layout) {
  ContextState& context = model_.context.state();
  if (!uses_graphs_ || !plan.demands.capturable || plan.runs < plan.capture_after ||
      !context.graphs().make_room())
    return nullptr;
  std::unique_ptr<Graph> graph;
  context.with_arena(plan.arena, [&](Arena& arena) {
    const auto block = arena.take_bytes(layout.bytes(), Use::activations);
    graph = context.backend().capture([&] { plan.results = call_body(arena, layout, block, nullptr); });
  });
  // Another thread can spoil a capture, so it is tried again, though ever more rarely.
  if (!graph) plan.capture_after = 4 * plan.runs;
  return graph ? context.graphs().insert(&plan, std::move(graph)) : nullptr;
}

std::vector<Tensor> Runner::run(const Batch& batch, const RunOptions& options) {
  const Planned planned = plan_for(batch, options);
  const BatchLayout& layout = planned.layout;
  Plan& plan = planned.plan;
  check_batch(batch, plan.demands);
  require(!plan.demands.whole_batch ||
              (options.first == 0 && (options.count == 0 || options.count >= batch.size())),
          "a custom layer or loss needs the whole batch of ", batch.size(), " at once");

  ContextState& context = model_.context.state();
  context.reserve_arena(plan.arena.usage);
  Graph* graph = context.graphs().find(&plan);
  if (graph == nullptr) graph = capture(plan, layout);
  CarriedGuard guard(model_, graph == nullptr);  // a replay can't fail halfway
  std::vector<Tensor> results;
  context.with_arena(plan.arena, [&](Arena& arena) {
    const auto block = arena.take_bytes(layout.bytes(), Use::activations);
    layout.fill(context, block.get(),
                {{mix(model_.options.seed, options.step), options.first, options.rate}});
    const auto run_directly = [&] { results = call_body(arena, layout, block, nullptr); };
    if (graph != nullptr) {
      results = plan.results;
      graph->launch();
    } else if (plan.runs == 0) {
      context.backend().load_kernels(run_directly);
    } else {
      run_directly();
    }
  });
  guard.keep();
  try {
    if (++plan.runs == 1 && capture_ == Capture::at_once) capture(plan, layout);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the work is done; the next run captures
  }
  return results;
}

void Runner::check(const Batch& batch, const RunOptions& options) {
  check_batch(batch, plan_for(batch, options).plan.demands);
}

std::size_t Runner::bytes_needed(const Batch& batch, const RunOptions& options) {
  return plan_for(batch, options).plan.arena.usage.extent;
}

int Runner::largest_part(const Batch& batch, int most, int among) {
  require(batch.size() != 0, "the batch is empty");
  ContextState& context = model_.context.state();
  const int all = among > 0 ? among : batch.size();
  int count = ceil_div(all, most > 0 ? ceil_div(all, most) : 1);
  const auto shrink_to = [&](double share) {
    const int smaller = std::clamp(static_cast<int>(count * std::min(1.0, share)), 1, count - 1);
    count = ceil_div(all, ceil_div(all, smaller));
  };
  while (true) {
    ArenaUsage usage;
    bool whole_batch = false;
    try {
      const Plan& plan = plan_for(batch, {.count = count}).plan;
      usage = plan.arena.usage;
      whole_batch = plan.demands.whole_batch;
    } catch (const TooManySequences& excess) {
      if (count == 1) throw;
      shrink_to(excess.share);
      continue;
    }
    require(!whole_batch || count >= batch.size(), "a custom layer or loss needs the whole batch of ",
            batch.size(), " at once, so it can't be shared by ranks or run in parts of ", count);
    if (usage.extent <= context.arena_capacity()) return count;
    const std::size_t room = context.room_for_arena();
    try {
      if (usage.extent <= room) {
        context.reserve_arena(usage);
        return count;
      }
    } catch (const OutOfMemory&) {  // the room was an estimate, and another process may have taken it
      if (count == 1 || whole_batch) throw;
    }
    require<OutOfMemory>(!whole_batch, "a custom layer or loss needs the whole batch at once, which takes ",
                         format_bytes(usage.extent), ", and only ", format_bytes(room),
                         " is available; use smaller batches");
    require<OutOfMemory>(count > 1, "a single sequence needs ", format_bytes(usage.extent), " on ",
                         context.device(), " on top of the model, and only ", format_bytes(room),
                         " is available; raise the memory limit, or use shorter sequences, a smaller "
                         "model or another device");
    // Need falls at most in proportion to the sequences, so no larger part than this can fit.
    shrink_to(static_cast<double>(room) / static_cast<double>(usage.extent));
  }
}

// Splitting a batch costs no arithmetic, so recomputation comes only after it has failed.
int Runner::sequences_that_fit(const Batch& batch, int most, int among) {
  try {
    return largest_part(batch, most, among);
  } catch (const OutOfMemory&) {
    if (mode_ != Mode::train || model_.recomputes) throw;
  }
  const auto set_recomputing = [&](bool on) {
    model_.recomputes = on;
    ++model_.revision;
  };
  set_recomputing(true);
  try {
    const int part = largest_part(batch, most, among);
    model_.context.log(LogLevel::info,
                       "a training step doesn't fit with all its activations; from now on, recurrent layers "
                       "recompute theirs during backward, which takes more time");
    return part;
  } catch (...) {
    set_recomputing(false);
    throw;
  }
}

std::string Runner::why_split(const Batch& batch) {
  try {
    return concat("needs ", format_bytes(bytes_needed(batch, {})), ", which doesn't fit");
  } catch (const TooManySequences&) {
    return "is more than the kernels can index at once";
  }
}

std::vector<BatchPart> Runner::parts_by_length(const Batch& batch, int most) {
  std::vector<BatchPart> parts;
  try {
    for (const BatchPart& run : split_by_length(batch, model_.context.location()))
      append_slices(run, sequences_that_fit(run.batch, most, run.count), parts);
  } catch (const InvalidArgument&) {
    return {};  // some field that was not cut must match one that was, or the whole batch is wrong too
  }
  return parts;
}

std::vector<BatchPart> Runner::parts_to_gather(const Batch& batch) {
  std::vector<BatchPart> parts = parts_by_length(batch);
  if (parts.empty()) append_slices({batch, 0, batch.size()}, sequences_that_fit(batch), parts);
  return parts;
}

std::vector<Shape> Runner::result_shapes(const Batch& batch, int count) {
  const auto [layout, plan] = plan_for(batch, {.count = count});
  std::vector<Shape> shapes = plan.shapes;
  if (layout.is_padded() && (plan.demands.maps_steps || padding_confuses(batch))) {
    const BatchLayout exact = lay_out(batch, {.count = count}, false);
    auto& known = plan.unpadded_shapes;
    if (known.size() == max_plans) known.clear();
    if (!known.contains(exact.key())) known.emplace(exact.key(), make_plan(exact).shapes);
    shapes = known.at(exact.key());
  } else if (layout.is_padded()) {
    for (Shape& shape : shapes) shape = shape.with(0, layout.unpadded(shape[0]));
  }
  for (Shape& shape : shapes) shape = shape.with(1, batch.size());
  return shapes;
}

void Runner::run_and_gather(const Batch& batch,
                            const std::function<Tensor(std::size_t, const Shape&)>& destination,
                            bool zeroed) {
  Backend& backend = model_.context.state().backend();
  const std::vector<BatchPart> parts = parts_to_gather(batch);
  const bool cut = parts.size() > 1;
  // A destination may refuse, so they are all asked for before a carried state can move on.
  std::vector<Tensor> wholes;
  std::vector<std::int64_t> steps;
  for (const Shape& shape : result_shapes(batch, parts.front().count)) {
    steps.push_back(shape[0]);
    wholes.push_back(destination(wholes.size(), shape));
    const Tensor& whole = wholes.back();
    if (cut && !zeroed && whole.location() == Location::host) std::memset(whole.address(), 0, whole.bytes());
    if (cut && !zeroed && whole.location() == Location::device) backend.zero(whole.address(), whole.bytes());
  }
  CarriedGuard guard(model_, parts.size() > 1);
  for (const auto& [part, first, count] : parts) {
    const std::vector<Tensor> results = run(part, {.first = first, .count = count});
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::size_t sequence = 4 * results[i].shape()[2];
      backend.copy(static_cast<std::byte*>(wholes[i].address()) + first * sequence, batch.size() * sequence,
                   results[i].address(), count * sequence, count * sequence,
                   std::min(steps[i], results[i].shape()[0]));
    }
  }
  guard.keep();
  if (std::ranges::any_of(wholes, [](const Tensor& whole) { return whole.location() == Location::host; })) {
    backend.synchronize();
  }
}

}  // namespace trainer::internal

namespace trainer {

struct Program::State {
  State(Model kept, Mode mode, Body body)
      : model(std::move(kept)), runner(model.state(), mode, std::move(body)) {}

  Model model;
  internal::Runner runner;
};

Program::Program(Model model, Mode mode, Body body) {
  require(body, "a Program needs a body");
  model.state().runs_unguarded_code = true;
  state_ = std::make_shared<State>(std::move(model), mode, std::move(body));
}

std::vector<Tensor> Program::run(const Batch& batch, const RunOptions& options) {
  return state_->runner.run(batch, options);
}

std::size_t Program::bytes_needed(const Batch& batch, const RunOptions& options) {
  return state_->runner.bytes_needed(batch, options);
}

int Program::sequences_that_fit(const Batch& batch) { return state_->runner.sequences_that_fit(batch); }

}  // namespace trainer
