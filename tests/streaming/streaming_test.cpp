#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <random>
#include <thread>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/streaming.hpp>
#include <trainer/training.hpp>

#include "streaming/heap_counter.hpp"
#include "support/contexts.hpp"
#include "weight_exchange.hpp"

namespace {

using namespace trainer;
using Floats = std::vector<float>;

Context cpu() { return Context({.device = "cpu", .threads = 1}); }

Floats draw(int count) {
  std::mt19937 random(count);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// 3 features to 5, through every kind of stage but the embedding.
Model mixed_model(const Context& context, std::uint64_t seed = 0) {
  Model model(context, {.seed = seed});
  model.add<Linear>({.input = 3, .output = 70});
  model.add<Lstm>({.input = 70, .hidden = 150, .layers = 2, .dropout = 0.5F, .projection = 21});
  Sequential& inner = model.add<Sequential>();
  inner.add<Dropout>({});
  inner.add<Gru>({.input = 21, .hidden = 133, .layers = 2});
  model.add<Lstm>({.input = 133, .hidden = 32});
  model.add<Linear>({.input = 32, .output = 5});
  return model;
}

/// 3 features to 4, through every other layer that streams. Its first layers don't say how wide the input is.
Model branched_model() {
  Model model(cpu());
  model.add<Activation>({Activation::Kind::gelu});
  model.add<Output>({"start"});
  auto& sum = model.add<Sum>();
  sum.branch().add<Slice>({1, 2});
  sum.branch().add<Conv1d>({.input = 3, .output = 2, .kernel = 3, .dilation = 2, .causal = true});
  auto& residual = model.add<Residual>();
  residual.add<Lstm>({.input = 2, .hidden = 5, .layers = 2});
  residual.add<LayerNorm>({5});
  residual.add<Conv1d>({.input = 5, .output = 2, .kernel = 1});
  auto& both = model.add<Concat>();
  both.branch().add<Activation>({Activation::Kind::tanh});
  Sequential& early = both.branch();
  early.add<Input>({"start"});
  early.add<Slice>({0, 2});
  return model;
}

Model small_model(std::uint64_t seed = 0) {
  Model model(cpu(), {.seed = seed});
  model.add<Lstm>({.input = 1, .hidden = 8});
  model.add<Linear>({.input = 8, .output = 1});
  return model;
}

/// For a model with as many outputs as inputs, unless `outputs` says otherwise.
Floats run(StreamingPredictor& predictor, const Floats& input, std::size_t outputs = 0) {
  Floats output(outputs == 0 ? input.size() : outputs);
  predictor.run(input, output);
  return output;
}

double relative_error(std::span<const float> found, const Tensor& expected) {
  REQUIRE(found.size() == expected.size());
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    error += std::pow(double{found[i]} - expected.data()[i], 2);
    norm += std::pow(double{expected.data()[i]}, 2);
  }
  return std::sqrt(error / norm);
}

void check_against_predict(const Context& context) {
  const StreamingModel weights(mixed_model(context, 1));
  const Model model = mixed_model(context, 2);
  weights.update(model);
  CHECK(weights.input() == 3);
  CHECK(weights.output() == 5);
  for (const int streams : {1, 7}) {
    const Floats input = draw(12 * streams * 3);
    StreamingPredictor predictor(weights, streams);
    const Tensor expected = model.predict(Batch({Tensor({12, streams, 3}, input)}));
    CHECK(relative_error(run(predictor, input, expected.size()), expected) < 1e-5);
  }
}

}  // namespace

TEST_CASE("streaming gives what predict does") { check_against_predict(cpu()); }

TEST_CASE("streaming takes its weights from a model on the GPU", "[gpu]") {
  if (const auto context = test::gpu_context({.precision = Precision::fp32})) check_against_predict(*context);
}

TEST_CASE("a classifier of ids streams its answer so far, and outlives its model") {
  const std::vector<std::int32_t> ids{3, 0, 9, 9, 1, 4, 7, 2};
  Tensor expected;
  const StreamingModel weights = [&] {
    Model model(cpu());
    model.add<Embedding>({.symbols = 10, .width = 6, .deviation = 1});
    model.add<Gru>({.input = 6, .hidden = 9});
    model.add<FinalState>();
    model.add<Linear>({.input = 9, .output = 3});
    expected = model.predict(Batch({Tensor({4, 2}, ids)}));
    return StreamingModel(model);
  }();
  CHECK(weights.input() == 0);
  StreamingPredictor predictor(weights, 2);
  Floats output(24);
  CHECK_ERROR(predictor.run(std::vector<std::int32_t>{1, 2, 3, 4, 5, 6, 7, 10}, output), InvalidArgument,
              "from 0 to 9, not 10");
  CHECK_ERROR(predictor.run(Floats(8), output), InvalidArgument, "takes int32 ids");
  predictor.run(ids, output);
  CHECK(relative_error(std::span(output).last(6), expected) < 1e-5);
}

TEST_CASE("neither blocks nor neighbouring streams change a bit") {
  const StreamingModel weights(mixed_model(cpu()));
  const Floats input = draw(10 * 3);
  StreamingPredictor alone(weights);
  const Floats whole = run(alone, input, 50);

  alone.reset();
  Floats pieces(50);
  for (const auto& [first, count] : {std::pair(0, 1), {1, 0}, {1, 6}, {7, 3}}) {
    alone.run(std::span(input).subspan(first * 3, count * 3),
              std::span(pieces).subspan(first * 5, count * 5));
  }
  CHECK(pieces == whole);

  StreamingPredictor both(weights, 2);
  run(both, Floats(6, std::numeric_limits<float>::quiet_NaN()), 10);
  both.reset(1);
  for (int step = 0; step < 10; ++step) {
    const Floats output = run(both, {0, 0, 0, input[step * 3], input[step * 3 + 1], input[step * 3 + 2]}, 10);
    CHECK(std::isnan(output[0]));
    CHECK(std::equal(output.begin() + 5, output.end(), whole.begin() + step * 5));
  }
}

TEST_CASE("a copy of a predictor goes its own way, and an update keeps the state") {
  const Model model = small_model();
  const StreamingModel weights(model);
  StreamingPredictor predictor(weights);
  const Floats start = run(predictor, {1, 2});
  StreamingPredictor copy = predictor;
  const Floats next = run(predictor, {1, 2});
  weights.update(model);
  CHECK(next != start);
  CHECK(run(copy, {1, 2}) == next);
}

TEST_CASE("branches and convolutions stream as they predict, and their state can be moved") {
  const Model model = branched_model();
  const StreamingModel weights(model);
  REQUIRE(weights.input() == 3);
  REQUIRE(weights.state_size() == 4 * 3 + 2 * 2 * 5);
  const Floats input = draw(15 * 2 * 3);
  Floats output(15 * 2 * 4), state(weights.state_size());
  StreamingPredictor first(weights, 2), second(weights, 2);
  const long before = test::heap_allocations();
  first.run(std::span(input).first(7 * 6), std::span(output).first(7 * 8));
  for (const int stream : {0, 1}) first.get_state(state, stream), second.set_state(state, stream);
  second.run(std::span(input).subspan(7 * 6), std::span(output).subspan(7 * 8));
  const long taken = test::heap_allocations() - before;
  CHECK(taken == 0);
  CHECK(relative_error(output, model.predict(Batch({Tensor({15, 2, 3}, input)}))) < 1e-5);
  CHECK_ERROR(first.set_state(Floats(3)), InvalidArgument, "has 32 values, not 3");
  CHECK_ERROR(first.get_state(state, 2), InvalidArgument, "from 0 to 1, not 2");
}

TEST_CASE("fields stream side by side, and a stream's state is a layer's first and final state") {
  Model model(cpu());
  auto& inputs = model.add<Concat>();
  inputs.branch();
  Sequential& knob = inputs.branch();
  knob.add<Input>({"knob"});
  knob.add<Repeat>({});
  model.add<Lstm>({.input = 2,
                   .hidden = 3,
                   .layers = 2,
                   .projection = 2,
                   .initial_state = "first",
                   .final_state = "last"});
  const Floats x{1, -2, 3}, setting{0.5F};
  Floats state = draw(10);
  const Batch expected = model.predict_all(Batch({Tensor({3, 1, 1}, x)})
                                               .set("knob", {Tensor({1, 1}, setting)})
                                               .set("first", {Tensor({1, 10}, state)}));
  CHECK_ERROR(StreamingModel(model), InvalidArgument,
              "reads \"knob\", which StreamingOptions::fields must list");
  StreamingPredictor predictor(StreamingModel(model, {.fields = {{"knob", 1}, {"input", 1}}}));
  predictor.set_state(state);
  CHECK(relative_error(run(predictor, {0.5F, 1, 0.5F, -2, 0.5F, 3}), expected["output"].values) < 1e-5);
  predictor.get_state(state);
  CHECK(relative_error(state, expected["last"].values) < 1e-5);
}

TEST_CASE("a predictor takes nothing from the heap") {
  const Model model = mixed_model(cpu());
  const StreamingModel weights(model);
  const Floats input = draw(4 * 3 * 3);
  Floats output(4 * 3 * 5);
  const long at_start = test::heap_allocations();
  StreamingPredictor predictor(weights, 3);
  CHECK(test::heap_allocations() > at_start);
  for (int round = 0; round < 3; ++round) {
    const long before = test::heap_allocations();
    predictor.run(input, output);
    predictor.reset(1);
    predictor.run(std::span(input).first(9), std::span(output).first(15));
    predictor.reset();
    const long taken = test::heap_allocations() - before;
    CHECK(taken == 0);
    weights.update(model);
  }
}

TEST_CASE("predictors see whole sets of weights, in order, while another thread trains") {
  constexpr int updates = 150;
  const Floats input = draw(40);
  const Batch batch({Tensor({40, 1, 1}, input)}, {Tensor({40, 1, 1}, input)});
  const Model model = small_model();
  const StreamingModel weights(model);
  const auto answer = [&](StreamingPredictor& predictor) {
    predictor.reset();
    return run(predictor, input);
  };

  std::atomic<bool> done = false;
  std::atomic<int> answers = 0;
  std::vector<std::vector<Floats>> seen(3);
  std::vector<std::thread> readers;
  readers.reserve(seen.size());
  for (std::vector<Floats>& own : seen) {
    readers.emplace_back([&] {
      StreamingPredictor predictor(weights);
      for (bool last = false; !last; answers.fetch_add(1, std::memory_order_relaxed)) {
        last = done;
        const Floats output = answer(predictor);
        if (own.empty() || own.back() != output) own.push_back(output);
        std::this_thread::yield();
      }
    });
  }
  Trainer training(model, MeanSquaredError{}, Adam{.rate = 0.01});
  StreamingPredictor predictor(weights);
  std::vector<Floats> published{answer(predictor)};
  for (int update = 0; update < updates; ++update) {
    training.step(batch);
    weights.update(model);
    published.push_back(answer(predictor));
    while (answers.load(std::memory_order_relaxed) < 2 * update) std::this_thread::yield();
  }
  done = true;
  for (std::thread& reader : readers) reader.join();

  CHECK(published.front() != published.back());
  for (const std::vector<Floats>& own : seen) {
    auto place = published.begin();
    for (const Floats& output : own) place = std::find(place, published.end(), output);
    CHECK(published.end() - place == 1);
  }
}

TEST_CASE("a copy of the weights is reused once its readers have gone, and no sooner") {
  using Lease = internal::WeightExchange::Lease;
  internal::WeightExchange exchange;
  const auto publish = [&](int value) { exchange.publish(Floats{static_cast<float>(value)}); };
  std::vector<std::unique_ptr<Lease>> leases;
  for (int value = 0; value < 256; ++value) {
    publish(value);
    leases.push_back(std::make_unique<Lease>(exchange));
  }
  CHECK_ERROR(publish(-1), Error, "update again");
  const float* freed = leases[7]->weights();
  leases[7] = nullptr;
  publish(7);
  leases[7] = std::make_unique<Lease>(exchange);
  CHECK(leases[7]->weights() == freed);
  for (int value = 0; value < 256; ++value) CHECK(*leases[value]->weights() == value);
}

TEST_CASE("what can't stream is refused by name") {
  const auto streaming = [](const auto& add_layers) {
    Model model(cpu());
    model.add<Linear>({.input = 2, .output = 2});
    add_layers(model.add<Sequential>());
    return StreamingModel(model);
  };
  CHECK_ERROR(streaming([](Sequential& s) { s.add<Gru>({.input = 2, .hidden = 3, .bidirectional = true}); }),
              InvalidArgument, "layer 1.0 can't run a step at a time: its reverse direction");
  CHECK_ERROR(
      streaming([](Sequential& s) { s.add<Conv1d>({.input = 2, .output = 2, .kernel = 3, .padding = 1}); }),
      InvalidArgument, "not causal");
  CHECK_ERROR(streaming([](Sequential& s) { s.add<FinalState>(), s.add<Repeat>({}); }), InvalidArgument,
              "whole sequence");
  CHECK_ERROR(streaming([](Sequential& s) { s.add<MeanPool>().set_name("mean"); }), InvalidArgument,
              "layer 1.mean");
  CHECK_ERROR(streaming([](Sequential& s) { s.add<Embedding>({.symbols = 2, .width = 2}); }), InvalidArgument,
              "must come first");
  CHECK_ERROR(streaming([](Sequential& s) { s.add<Linear>({.input = 3, .output = 2}); }), InvalidArgument,
              "takes 3 features, but gets 2");
  CHECK_ERROR(streaming([](Sequential& s) { s.add<FinalState>(), s.add<Lstm>({.input = 2, .hidden = 3}); }),
              InvalidArgument, "follows a FinalState");
}

TEST_CASE("wrong calls are refused and change nothing") {
  const StreamingModel weights(small_model());
  StreamingPredictor predictor(weights, 2);
  StreamingPredictor untouched = predictor;
  CHECK_ERROR(StreamingPredictor(weights, 0), InvalidArgument, "streams must be at least 1");
  CHECK_ERROR(run(predictor, Floats(3, 1)), InvalidArgument, "whole steps of 2 values, not 3");
  CHECK_ERROR(run(predictor, Floats(4, 1), 2), InvalidArgument, "must hold 4 values");
  CHECK_ERROR(predictor.run(std::vector<std::int32_t>(2), {}), InvalidArgument, "takes floats");
  CHECK_ERROR(predictor.reset(2), InvalidArgument, "from 0 to 1, not 2");
  const Floats expected = run(untouched, {1, 2});
  CHECK_ERROR(weights.update(mixed_model(cpu())), InvalidArgument, "layers differ");
  CHECK(run(predictor, {1, 2}) == expected);
}
