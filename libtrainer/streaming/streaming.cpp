#include <algorithm>
#include <new>
#include <utility>

#include <trainer/detail/messages.hpp>
#include <trainer/streaming.hpp>

#include "internal/processors.hpp"
#include "internal/stream_plan.hpp"
#include "weight_exchange.hpp"

namespace trainer {

class internal::StreamingState {
 public:
  StreamingState(const Model& model, const StreamingOptions& options)
      : plan(model, options.fields), fields(options.fields) {
    exchange.publish(std::exchange(plan.weights, {}));
  }

  /// `count` numbers come from `ids` or else from `x`.
  void run(std::vector<float>& memory, std::size_t streams, const std::int32_t* ids, const float* x,
           std::size_t count, std::span<float> output) {
    const std::size_t step_in = streams * std::max(plan.input, 1);
    const std::size_t step_out = streams * plan.output.width;
    const std::size_t steps = count / step_in;
    require(count == steps * step_in, "the input must be whole steps of ", step_in, " values, not ", count);
    require(output.size() == steps * step_out, "the output must hold ", steps * step_out,
            " values for this input, not ", output.size());
    const FastFloatMode mode;
    const WeightExchange::Lease lease(exchange);
    StreamStep now{plan.vector,
                   lease.weights(),
                   static_cast<int>(streams),
                   {memory.data(), plan.value_count},
                   {const_cast<float*>(x), plan.input},
                   ids};
    for (std::size_t step = 0; step < steps; ++step) {
      for (const StreamPlan::Stage& stage : plan.stages) stage(now);
      plan.vector.copy_rows({now[plan.output]}, now.streams, plan.output.width,
                            {{&output[step * step_out], plan.output.width}});
      if (ids != nullptr) now.ids += step_in;
      if (x != nullptr) now.input.data += step_in;
    }
  }

  void require_state(std::size_t size) const {
    require(std::cmp_equal(size, plan.state_size), "a stream's state has ", plan.state_size, " values, not ",
            size);
  }

  StreamPlan plan;
  const StreamPlan::Fields fields;
  WeightExchange exchange;
};

namespace {

[[noreturn]] void refuse_weights() {
  throw OutOfMemory("the host has no room for a copy of the model's weights");
}

}  // namespace

StreamingModel::StreamingModel(const Model& model, const StreamingOptions& options) try
    : state_(std::make_shared<internal::StreamingState>(model, options)) {
} catch (const std::bad_alloc&) {
  refuse_weights();
}

int StreamingModel::input() const { return state_->plan.input; }
int StreamingModel::output() const { return state_->plan.output.width; }
int StreamingModel::state_size() const { return static_cast<int>(state_->plan.state_size); }

void StreamingModel::update(const Model& model) const try {
  const internal::StreamPlan given(model, state_->fields);
  require(given.signature == state_->plan.signature,
          "the model's layers differ from those that the streaming model was made from; make a new one");
  state_->exchange.publish(given.weights);
} catch (const std::bad_alloc&) {
  refuse_weights();
}

StreamingPredictor::StreamingPredictor(StreamingModel model, int streams)
    : model_(std::move(model)), streams_(streams) {
  require(streams >= 1, "streams must be at least 1, not ", streams);
  try {
    memory_.resize(streams * model_.state_->plan.value_count);
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(concat("the host has no room for the state of ", streams, " streams; use fewer"));
  }
}

void StreamingPredictor::run(std::span<const float> input, std::span<float> output) {
  require(model_.input() != 0, "the model starts with an Embedding, so it takes int32 ids, not floats");
  model_.state_->run(memory_, streams_, nullptr, input.data(), input.size(), output);
}

void StreamingPredictor::run(std::span<const std::int32_t> ids, std::span<float> output) {
  require(model_.input() == 0, "the model has no Embedding, so it takes floats, not ids");
  const int symbols = model_.state_->plan.symbols;
  for (const std::int32_t id : ids) {
    require_range("an id", id, 0, symbols - 1);
  }
  model_.state_->run(memory_, streams_, ids.data(), nullptr, ids.size(), output);
}

void StreamingPredictor::reset() { std::fill(memory_.begin(), memory_.end(), 0.0F); }

std::size_t StreamingPredictor::start_of(int stream) const {
  require_range("the stream", stream, 0, streams_ - 1);
  return stream * model_.state_->plan.value_count;
}

void StreamingPredictor::reset(int stream) {
  std::fill_n(memory_.data() + start_of(stream), model_.state_->plan.value_count, 0.0F);
}

void StreamingPredictor::get_state(std::span<float> state, int stream) const {
  model_.state_->require_state(state.size());
  const float* values = memory_.data() + start_of(stream);
  float* to = state.data();
  for (const auto& [first, count, cursor] : model_.state_->plan.state) {
    const float* oldest = values + first + (cursor < 0 ? 0 : static_cast<int>(values[cursor]));
    to = std::rotate_copy(values + first, oldest, values + first + count, to);
  }
}

void StreamingPredictor::set_state(std::span<const float> state, int stream) {
  model_.state_->require_state(state.size());
  reset(stream);
  const float* from = state.data();
  for (const internal::StatePart& part : model_.state_->plan.state)
    std::copy_n(std::exchange(from, from + part.count), part.count,
                memory_.data() + start_of(stream) + part.first);
}

}  // namespace trainer
