// What the planner does with a batch that can't run whole: past a kernel's bounds, or too long for the
// memory.
#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/custom.hpp>
#include <trainer/layers.hpp>
#include <trainer/program.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "internal/recurrent_work.hpp"
#include "support/contexts.hpp"

using namespace trainer;
using namespace trainer::literals;

namespace {

Tensor waves(const Shape& shape) {
  Tensor tensor(shape);
  float phase = 0;
  for (float& value : tensor.values()) value = std::sin(phase += 0.7F);
  return tensor;
}

Batch regression(int steps, int batch) { return {{waves({steps, batch, 3})}, {waves({steps, batch, 2})}}; }

/// A model, and what its context has logged.
struct Logged {
  explicit Logged(ContextOptions options, bool bidirectional = false)
      : model([&] {
          options.log = [this](LogLevel, std::string_view line) { log.append(line).append("\n"); };
          return Context(options);
        }()),
        layer(model.add<Lstm>(
            {.input = 3, .hidden = 48, .layers = 2, .bidirectional = bidirectional, .dropout = 0.2F})) {
    model.add<Linear>({layer.output(), 2});
  }

  /// What it predicts after some steps.
  std::vector<float> train(const Batch& batch) const {
    Trainer training(model, MeanSquaredError{}, Sgd{.rate = 0.5});
    for (int step = 0; step < 3; ++step) training.step(batch);
    const Tensor output = model.predict(regression(5, 11));
    return {output.values().begin(), output.values().end()};
  }

  std::string log;
  Model model;
  Recurrent& layer;
};

bool near(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(a, b, [](float x, float y) { return std::abs(x - y) < 2e-6F; });
}

/// Puts a bound on the rows of a layer's engine that a test can reach.
void bound_rows(Logged& logged, int max_rows) {
  struct Bounded final : internal::RecurrentEngine {
    std::string_view name() const override { return engine->name(); }
    int max_batch(int steps) const override { return max_rows / steps; }
    std::unique_ptr<internal::RecurrentTape> forward(internal::Arena& arena,
                                                     const internal::RecurrentForward& pass) override {
      CHECK(pass.rows.count() <= max_rows);
      return engine->forward(arena, pass);
    }

    std::unique_ptr<RecurrentEngine> engine;
    int max_rows = 0;
  };
  logged.model.engine();  // builds it
  auto bounded = std::make_unique<Bounded>();
  auto& engine = logged.layer.work().engines.begin()->second;
  bounded->engine = std::move(engine);
  bounded->max_rows = max_rows;
  engine = std::move(bounded);
}

void check_recomputing(ContextOptions options) {
  const bool bidirectional = GENERATE(false, true);
  const Batch batch = regression(6000, 1);
  const Logged roomy(options, bidirectional);
  options.memory_limit = Trainer(roomy.model, MeanSquaredError{}, Sgd{}).bytes_needed(batch) * 3 / 4;
  Logged cramped(options, bidirectional);

  // One that recomputation can't help leaves it off.
  Trainer hopeless(cramped.model, MeanSquaredError{}, Sgd{});
  const std::size_t needed = hopeless.bytes_needed(batch);
  CHECK_ERROR(hopeless.step(regression(200000, 1)), OutOfMemory, "a single sequence needs");
  CHECK(hopeless.bytes_needed(batch) == needed);
  CHECK(cramped.log.empty());

  CHECK(near(cramped.train(batch), roomy.train(batch)));
  CHECK(cramped.log.find("recompute") != std::string::npos);
  CHECK(std::ranges::count(cramped.log, '\n') == 1);
  CHECK(roomy.log.empty());
}

}  // namespace

TEST_CASE("a batch past an engine's bounds runs in parts, in training and prediction") {
  const Logged whole({.device = "cpu"});
  Logged bounded({.device = "cpu"});
  bound_rows(bounded, 20);
  CHECK(near(bounded.train(regression(6, 10)), whole.train(regression(6, 10))));
  CHECK(bounded.log ==
        "a batch of 10 is more than the kernels can index at once; accumulating gradients over parts of 3\n");

  CHECK_ERROR(bounded.model.predict(regression(21, 2)), InvalidArgument,
              "layer 0 can't index a sequence of 21 steps");
  Program program(bounded.model, Mode::infer, [&](Pass& pass) {
    return std::vector{bounded.layer.forward(pass, pass.batch()["input"]).values};
  });
  CHECK_ERROR(program.run(regression(6, 10)), InvalidArgument,
              "can index 3 sequences of 6 steps at once, not 10");
}

TEST_CASE("no layer takes more rows than its kernels can count") {
  Model model(Context({.device = "cpu"}));
  Layer& layer = model.add<Linear>({1, 1});
  Program program(model, Mode::infer, [&](Pass& pass) {
    return std::vector{layer.forward(pass, {pass.tensor({1 << 28, pass.batch().size(), 1})}).values};
  });
  CHECK(program.bytes_needed(regression(1, 4)) >= 8_GiB);
  CHECK_ERROR(program.bytes_needed(regression(1, 5)), InvalidArgument, "can index 4 sequences");
}

TEST_CASE("recomputation, asked of a layer or of the context, needs a fraction of the memory") {
  const bool bidirectional = GENERATE(false, true);
  const auto needed = [&](bool of_layer, bool of_context) {
    Model model(Context({.device = "cpu", .threads = 2, .recompute = of_context}));
    const Lstm& layer = model.add<Lstm>(
        {.input = 3, .hidden = 64, .layers = 4, .bidirectional = bidirectional, .recompute = of_layer});
    model.add<Linear>({layer.output(), 2});
    return Trainer(model, MeanSquaredError{}, Sgd{}).bytes_needed(regression(400, 16));
  };
  CHECK(needed(true, false) < needed(false, false) * 3 / 10);
  CHECK(needed(false, true) == needed(true, false));
}

TEST_CASE("a deep bidirectional stack that a GPU recomputes by layers needs under 60% of the memory",
          "[gpu]") {
  const auto context = test::gpu_context({.precision = Precision::fp16});
  if (!context) return;
  const auto needed = [&](bool recompute) {
    Model model(*context);
    model.add<Lstm>({.input = 3, .hidden = 128, .layers = 4, .bidirectional = true, .recompute = recompute});
    model.add<Linear>({256, 2});
    return Trainer(model, MeanSquaredError{}, Sgd{}).bytes_needed(regression(2000, 32));
  };
  CHECK(needed(true) < needed(false) * 6 / 10);
}

TEST_CASE("a sequence that doesn't fit is recomputed, with the same result and one log line") {
  check_recomputing({.device = "cpu"});
}

TEST_CASE("a batch that a loss needs whole is recomputed where it doesn't fit") {
  struct Whole final : CustomLoss {
    bool needs_whole_batch() const override { return true; }
    void compute(const Arguments& arguments) override {
      arguments.result.terms.data()[1] = static_cast<float>(arguments.output.batch());
    }
  };
  const Batch batch = regression(200, 32);
  const Logged roomy({.device = "cpu"});
  const std::size_t needed = Trainer(roomy.model, Whole(), Sgd{}).bytes_needed(batch);
  Logged cramped({.device = "cpu", .memory_limit = needed * 3 / 4});
  Trainer training(cramped.model, Whole(), Sgd{});
  training.step(batch);
  CHECK(training.take_progress().totals.count == 32);
  CHECK(cramped.log.find("recompute") != std::string::npos);
}

TEST_CASE("a sequence that doesn't fit the GPU is recomputed", "[gpu]") {
  if (test::gpu_context()) check_recomputing({.device = "cuda", .precision = Precision::fp32});
}
