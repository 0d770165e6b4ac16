#include <algorithm>
#include <new>
#include <utility>

#include <trainer/detail/concat.hpp>
#include <trainer/streaming.hpp>

#include "internal/processors.hpp"
#include "internal/stream_plan.hpp"
#include "weight_exchange.hpp"

namespace trainer {

using detail::concat;

class internal::StreamingState {
 public:
  explicit StreamingState(const Model& model) : plan(model) { publish(plan); }

  void publish(StreamPlan& from) {
    const std::vector<float> weights = std::move(from.weights);
    exchange.publish(weights.size(), [&](float* to) { std::ranges::copy(weights, to); });
  }

  /// A row for each stream.
  cpu::Matrix<float> values(std::vector<float>& memory) const { return {memory.data(), plan.value_count}; }

  /// `count` numbers come from `ids` or else from `x`.
  void run(std::vector<float>& memory, std::size_t streams, const std::int32_t* ids, const float* x,
           std::size_t count, std::span<float> output) {
    const std::size_t step_in = streams * std::max(plan.input, 1);
    const std::size_t step_out = streams * plan.output.width;
    const std::size_t steps = count / step_in;
    if (count != steps * step_in) {
      throw InvalidArgument(concat("the input must be whole steps of ", step_in, " values, not ", count));
    }
    if (output.size() != steps * step_out) {
      throw InvalidArgument(
          concat("the output must hold ", steps * step_out, " values for this input, not ", output.size()));
    }
    const FastFloatMode mode;
    const WeightExchange::Lease lease(exchange);
    StreamStep now{plan.vector,
                   lease.weights(),
                   static_cast<int>(streams),
                   values(memory),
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

  StreamPlan plan;
  WeightExchange exchange;
};

namespace {

[[noreturn]] void refuse_weights() {
  throw OutOfMemory("the host has no room for a copy of the model's weights");
}

}  // namespace

StreamingModel::StreamingModel(const Model& model) try
    : state_(std::make_shared<internal::StreamingState>(model)) {
} catch (const std::bad_alloc&) {
  refuse_weights();
}

int StreamingModel::input() const { return state_->plan.input; }
int StreamingModel::output() const { return state_->plan.output.width; }

void StreamingModel::update(const Model& model) const try {
  internal::StreamPlan given(model);
  if (given.signature != state_->plan.signature) {
    throw InvalidArgument(
        "the model's layers differ from those that the streaming model was made from; make a new one");
  }
  state_->publish(given);
} catch (const std::bad_alloc&) {
  refuse_weights();
}

StreamingPredictor::StreamingPredictor(StreamingModel model, int streams)
    : model_(std::move(model)), streams_(streams) {
  if (streams < 1) throw InvalidArgument(concat("streams must be at least 1, not ", streams));
  try {
    memory_.resize(streams * model_.state_->plan.value_count);
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(concat("the host has no room for the state of ", streams, " streams; use fewer"));
  }
}

void StreamingPredictor::run(std::span<const float> input, std::span<float> output) {
  if (model_.input() == 0)
    throw InvalidArgument("the model starts with an Embedding, so it takes int32 ids, not floats");
  model_.state_->run(memory_, streams_, nullptr, input.data(), input.size(), output);
}

void StreamingPredictor::run(std::span<const std::int32_t> ids, std::span<float> output) {
  if (model_.input() != 0) throw InvalidArgument("the model has no Embedding, so it takes floats, not ids");
  const int symbols = model_.state_->plan.symbols;
  for (const std::int32_t id : ids) {
    if (id < 0 || id >= symbols)
      throw InvalidArgument(concat("an id must be from 0 to ", symbols - 1, ", not ", id));
  }
  model_.state_->run(memory_, streams_, ids.data(), nullptr, ids.size(), output);
}

void StreamingPredictor::reset() { std::fill(memory_.begin(), memory_.end(), 0.0F); }

void StreamingPredictor::reset(int stream) {
  if (stream < 0 || stream >= streams_) {
    throw InvalidArgument(concat("the stream must be from 0 to ", streams_ - 1, ", not ", stream));
  }
  const auto values = model_.state_->values(memory_);
  std::fill(values[stream], values[stream + 1], 0.0F);
}

}  // namespace trainer
