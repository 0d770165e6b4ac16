// Models as they are put together: shared layers, states, heads, lengths and users' code.
#include <trainer/crf.hpp>
#include <trainer/custom.hpp>
#include <trainer/layers.hpp>
#include <trainer/program.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "internal/context_state.hpp"
#include "nn/support.hpp"

using namespace trainer;
using namespace test;

namespace {

std::vector<float> gradients(const Model& model) { return joined(model.context(), model.gradients()); }

void check_running_twice(const Context& context) {
  const Model model =
      model_of(context, R"([{"type":"linear","input":2,"output":3},{"type":"activation","kind":"tanh"},
      {"type":"gru","input":3,"hidden":4,"bidirectional":true},{"type":"final_state"},{"type":"linear","input":8,"output":2}])");
  Sequential& tower = model.layers();
  tower.children()[0]->set_frozen(true);
  const Batch batch =
      Batch({noise({5, 3, 2}, 1)}).set("other", {noise({7, 3, 2}, 2)}).set("dy", {noise({1, 3, 2}, 3)});
  const auto run = [&](bool interleaved) {
    model.clear_gradients();
    Program program(model, Mode::train, [&](Pass& pass) {
      const Tensor dy = pass.batch()["dy"].values;
      if (interleaved) tower.forward(pass, pass.batch()["input"]);
      tower.forward(pass, pass.batch()["other"]);
      tower.backward(pass, dy, false);  // which leaves out the lowest layers
      if (!interleaved) tower.forward(pass, pass.batch()["input"]);
      return std::vector{tower.backward(pass, dy, true)};
    });
    const Tensor of_input = program.run(batch)[0];
    return std::pair(joined(context, {{"", of_input}}), gradients(model));
  };
  CHECK(run(true) == run(false));
}

void check_resets_and_states(const Context& context) {
  Model model(context), plain(context);
  const int size = model
                       .add<Lstm>({.input = 2,
                                   .hidden = 4,
                                   .layers = 2,
                                   .resets = "resets",
                                   .initial_state = "state",
                                   .final_state = "last"})
                       .state_size();
  plain.add<Lstm>({.input = 2, .hidden = 4, .layers = 2});
  REQUIRE(size == 16);
  const Tensor x = noise({9, 1, 2}, 1), resets = ids({9, 1}, {0, 0, 0, 0, 0, 1, 0, 0, 0});
  const auto run = [&](int first, int count, const Tensor& state) {
    return model.predict_all(
        Batch({x.slice(first, count)}).set("resets", {resets.slice(first, count)}).set("state", {state}));
  };
  const Batch whole = run(0, 9, Tensor({1, size})), start = run(0, 3, Tensor({1, size})),
              rest = run(3, 6, start["last"].values);
  CHECK(near(whole["output"].values.slice(0, 5).values(), plain.predict(Batch({x.slice(0, 5)})).values()));
  CHECK(near(whole["output"].values.slice(5, 4).values(), plain.predict(Batch({x.slice(5, 4)})).values()));
  CHECK(near(whole["output"].values.slice(3, 6).values(), rest["output"].values.values()));
  CHECK(near(whole["last"].values.values(), rest["last"].values.values()));
  CHECK_ERROR(model.predict(Batch({x}).set("state", {Tensor({1, size})})), InvalidArgument,
              "no field \"resets\"");
  CHECK_ERROR(run(0, 9, Tensor({1, 3})), InvalidArgument,
              "initial state \"state\" of layer 0 must be float [1, 1, 16]");
}

void check_heads_in_parts(ContextOptions options) {
  constexpr int steps = 40, count = 96;
  Tensor lengths({count}, DType::int32), labels({steps, count}, DType::int32),
      values = noise({1, count, 1}, 2);
  for (int b = 0; b < count; ++b) {
    lengths.data<std::int32_t>()[b] = 1 + b * (steps - 1) / count;  // so the parts' counts differ
    if (b % 7 < 3 && b < 40) values.data()[b] = NAN;
  }
  for (int i = 0; i < steps * count; ++i) labels.data<std::int32_t>()[i] = i % 5 % 3;
  const Batch batch = Batch({noise({steps, count, 3}, 1), lengths}, {values}).set("labels", {labels});
  std::size_t needed = 0;
  const auto train = [&] {
    const Model model =
        model_of(Context(options), R"([{"type":"lstm","input":3,"hidden":32,"carried_sequences":96},
        {"type":"output","field":"x"},{"type":"linear","input":32,"output":3},{"type":"crf","tags":3},{"type":"output","field":"tags"},
        {"type":"input","field":"x"},{"type":"final_state"},{"type":"linear","input":32,"output":1}])");
    Heads heads;
    heads.add(CrfLoss(dynamic_cast<Crf&>(*model.layers().children()[3])),
              {.output = "tags", .target = "labels", .weight = 0.5F});
    Trainer training(model, heads.add(HuberLoss(), {.weight = 2}), Sgd{});
    needed = training.bytes_needed(batch);
    for (int step = 0; step < 3; ++step) training.step(batch);
    std::vector<float> all = weights(model);
    for (const Totals& totals : {training.take_progress().totals, training.evaluate(batch).totals})
      all.insert(all.end(), {static_cast<float>(totals.mean_loss()), static_cast<float>(totals.accuracy())});
    return all;
  };
  const std::vector<float> whole = train();
  std::string log;
  options.memory_limit = needed / 3;
  options.log = [&](LogLevel, std::string_view line) { log += line; };
  CHECK(near(train(), whole, 1e-5F));
  CHECK(log.find("accumulating") != std::string::npos);
}

void check_target_lengths(const Context& context) {
  Model model(context);
  model.add<Linear>({1, 3});
  const Tensor x = noise({4, 2, 1}, 1), lengths = ids({2}, {2, 3});
  const Batch by_lengths({x, ids({2}, {4, 1})}, {ids({4, 2}, {0, 1, 2, 0, 77, 1, -9, 77}), lengths});
  const Batch by_labels({x, ids({2}, {4, 1})}, {ids({4, 2}, {0, 1, 2, -1, -1, -1, -1, -1})});
  const auto check = [&](Trainer training) {
    CHECK(training.evaluate(by_lengths).totals.count == 3);
    CHECK(training.evaluate(by_lengths).totals.loss == training.evaluate(by_labels).totals.loss);
  };
  check(Trainer(model, CrossEntropy(), Sgd{}));
  Model tagger(context);
  tagger.add<Linear>({1, 3});
  Crf& crf = tagger.add<Crf>({.tags = 3});
  check(Trainer(tagger, CrfLoss(crf), Sgd{}));
}

void check_result_steps(const Context& context) {
  const Model model = model_of(context, R"([{"type":"mean_pool"},{"type":"repeat","field":"plan"}])");
  for (const int steps : {15, 11, 13}) {  // all padded alike on a GPU
    const Batch batch = Batch({noise({13, 2, 1}, 1), ids({2}, {13, 2})})
                            .set("plan", {Tensor({steps, 2, 1}), ids({2}, {3, steps})});
    CHECK(model.predict(batch).shape() == Shape{steps, 2, 1});
  }
}

/// Every other step, times the field "gain".
class Thinning final : public CustomLayer {
  std::optional<int> output_steps(int steps) const override { return (steps + 1) / 2; }
  void compute(const Forward& f) override {
    const Sequences gain = f.field("gain");
    for (int b = 0; b < f.input.batch(); ++b) {
      const int length = f.output_lengths.data<std::int32_t>()[b] =
          (f.input.lengths.data<std::int32_t>()[b] + 1) / 2;
      for (int t = 0; t < length; ++t)
        f.output.data()[t * f.input.batch() + b] =
            gain.values.data()[b] * f.input.values.data()[2 * t * f.input.batch() + b];
    }
  }
  void differentiate(const Backward& /*backward*/) override {}
};

void check_custom_steps(const Context& context) {
  Model model(context);
  model.add<Thinning>();
  const float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, gain[] = {2, -1};
  const Sequences y = model.predict_all(
      Batch({Tensor({5, 2, 1}, x), ids({2}, {5, 2})}).set("gain", {Tensor({2, 1}, gain)}))["output"];
  CHECK(std::ranges::equal(y.values.values(), std::vector{2, -2, 10, 0, 18, 0}));
  CHECK(std::ranges::equal(y.lengths.values<std::int32_t>(), std::vector{3, 1}));
}

void check_own_update(const Context& context) {
  const Batch batch({noise({6, 4, 2}, 1)}, {noise({6, 4, 3}, 2)});
  const auto make = [&] {
    return model_of(context, R"([{"type":"gru","input":2,"hidden":3,"dropout":0.2}])");
  };
  const Model own = make(), usual = make();
  Trainer optimizer(own, Adam{.rate = 0.01}, {.clip = 0.1}),
      training(usual, MeanSquaredError(), Adam{.rate = 0.01}, {.clip = 0.1});
  MeanSquaredError loss;
  Program program(own, Mode::train, [&](Pass& pass) {
    own.layers().backward(
        pass, loss.evaluate(pass, own.layers().forward(pass, pass.batch()["input"])).gradient, false);
    return std::vector<Tensor>();
  });
  for (int step = 0; step < 4; ++step) {
    program.run(batch, {.step = optimizer.steps()});
    optimizer.update(6 * 4 * 3);
    training.step(batch);
  }
  CHECK(near(weights(own), weights(usual), own.precision() == Precision::fp16 ? 1e-3F : 2e-6F));
  CHECK(!near(weights(own), weights(make()), 1e-2F));
  CHECK_ERROR(optimizer.step(batch), InvalidArgument, "without a loss");
  CHECK_ERROR(optimizer.update(0), InvalidArgument, "count");
}

void check_warming(const Context& context) {
  const auto make = [&] {
    return model_of(context, R"([{"type":"lstm","input":2,"hidden":3,"carried_sequences":2}])");
  };
  const Model warmed = make(), stepped = make();
  const Batch batch({noise({6, 2, 2}, 1)}, {noise({6, 2, 3}, 2)});
  warmed.warm_up(batch);
  Trainer(stepped, MeanSquaredError(), Sgd{.rate = 0}).step(batch);
  CHECK(near(joined(context, warmed.carried_states()), joined(context, stepped.carried_states())));
  CHECK(!near(joined(context, warmed.carried_states()), joined(context, make().carried_states())));
  CHECK(weights(warmed) == weights(make()));
}

}  // namespace

TEST_CASE("a layer can run twice before its backward") { check_running_twice(cpu()); }
TEST_CASE("resets equal running the pieces apart, and a final state starts the rest") {
  check_resets_and_states(cpu());
}
TEST_CASE("heads train alike as a whole and in parts") {
  check_heads_in_parts({.device = "cpu", .threads = 1});
}
TEST_CASE("labels past their own lengths are left out") { check_target_lengths(cpu()); }
TEST_CASE("a result has the steps of the field that it follows") { check_result_steps(cpu()); }
TEST_CASE("a custom layer reads other fields, and changes steps and lengths") { check_custom_steps(cpu()); }
TEST_CASE("a Program and update() train as a step does") { check_own_update(cpu()); }
TEST_CASE("warming up moves the state of training, and no weight") { check_warming(cpu()); }

TEST_CASE("shared layers, states, heads and lengths on the GPU", "[gpu]") {
  const auto context = gpu_context({.precision = Precision::fp32});
  if (!context) return;
  for (const auto check : {check_running_twice, check_resets_and_states, check_target_lengths,
                           check_result_steps, check_custom_steps, check_own_update, check_warming})
    check(*context);
  check_heads_in_parts(context->options());
  if (const auto half = gpu_context({.precision = Precision::fp16})) check_own_update(*half);
}

TEST_CASE("a step through every kind of small layer is one graph", "[gpu]") {
  const auto context = gpu_context();
  if (!context) return;
  const Model model =
      model_of(*context, R"([{"type":"conv1d","input":3,"output":8,"kernel":3,"stride":2},{"type":"reverse"},
      {"type":"residual","children":[{"type":"layer_norm","width":8},{"type":"activation"}]},
      {"type":"gru","input":8,"hidden":8,"final_state":"code"},{"type":"attention_pool","width":8},{"type":"repeat"},
      {"type":"gru","input":8,"hidden":8,"initial_state":"code"},{"type":"slice","count":3}])");
  const Sequences x{noise({21, 2, 3}, 1), ids({2}, {21, 9})};
  Trainer training(model, Heads().add(ErrorToSignal()).add(HuberLoss()), Adam{});
  for (int step = 0; step < 3; ++step) training.step({x, x});
  CHECK(context->state().graphs().size() == 1);
  CHECK(training.take_progress().totals.count == 6);
}

TEST_CASE("each run of a Dropout has its own mask, and backward has the same") {
  Model model(cpu());
  auto& dropout = model.add<Dropout>({});
  Program program(model, Mode::train, [&](Pass& pass) {
    const Sequences& x = pass.batch()["input"];
    return std::vector{dropout.forward(pass, x).values, dropout.forward(pass, x).values,
                       dropout.backward(pass, x.values, true), dropout.backward(pass, x.values, true)};
  });
  const std::vector<Tensor> found = program.run(Batch({noise({4, 4, 4}, 1)}));
  CHECK(!near(found[0].values(), found[1].values()));
  CHECK(near(found[0].values(), found[3].values()));
  CHECK(near(found[1].values(), found[2].values()));
}

TEST_CASE("which features run backwards belongs to the value, whatever ran in between") {
  Model model(cpu());
  auto& trunk = model.add<Lstm>({.input = 1, .hidden = 4, .bidirectional = true});
  auto& last = model.add<FinalState>();
  auto& middle = model.add<Slice>({3, 3});
  Program program(model, Mode::infer, [&](Pass& pass) {
    const Sequences x = pass.batch()["input"], y = trunk.forward(pass, x);
    return std::vector{y.values, last.forward(pass, x).values,
                       last.forward(pass, {y.values, y.lengths}).values,
                       last.forward(pass, middle.forward(pass, y)).values};
  });
  const Tensor x = noise({3, 1, 1}, 1);
  const std::vector<Tensor> found = program.run(Batch({x}));
  const float* y = found[0].data();
  CHECK(found[1].data()[0] == x.data()[2]);
  CHECK(
      std::ranges::equal(found[2].values(), std::vector{y[16], y[17], y[18], y[19], y[4], y[5], y[6], y[7]}));
  CHECK(std::ranges::equal(found[3].values(), std::vector{y[19], y[4], y[5]}));
}

TEST_CASE("a gradient that is left out stands for zeros") {
  Model model(cpu());
  auto& lstm = model.add<Lstm>({.input = 2, .hidden = 3});
  const auto run = [&](bool with_zeros) {
    model.clear_gradients();
    Program(model, Mode::train, [&](Pass& pass) {
      RecurrentState last;
      lstm.forward(pass, pass.batch()["input"], {}, &last);
      return std::vector{
          lstm.backward(pass, with_zeros ? pass.batch()["zeros"].values : Tensor(), true, last, nullptr)};
    }).run(Batch({noise({4, 2, 2}, 1)}).set("zeros", {Tensor({4, 2, 3})}));
    return gradients(model);
  };
  CHECK(run(false) == run(true));
  CHECK(run(false)[0] != 0);
}

TEST_CASE("code that doesn't ask whether it is being planned works on the CPU") {
  struct Shift final : Layer {
    Shift() { declare("shift", {1}, {}); }
    Sequences forward(Pass& pass, const Sequences& input) override {
      const Tensor output = pass.tensor({1, 1, 1});
      output.data()[0] =
          input.values.data()[input.lengths.data<std::int32_t>()[0] - 1] + parameters()[0].value.data()[0];
      return {output};
    }
    Tensor backward(Pass& /*pass*/, const Tensor& gradient, bool /*wanted*/) override {
      parameters()[0].gradient.data()[0] += gradient.data()[0] + 1;
      return {};
    }
  };
  Model model(cpu());
  model.add<Shift>();
  const float x[] = {5, 3, 9};
  Trainer(model, MeanSquaredError(), Sgd{.rate = 1})
      .step({{Tensor({3, 1, 1}, x), ids({1}, {2})}, {Tensor({1, 1})}});
  CHECK(weights(model) == std::vector{-7.0F});
}

TEST_CASE("a loss that needs its whole batch is never split") {
  struct Contrast final : CustomLoss {
    bool needs_whole_batch() const override { return true; }
    void compute(const Arguments& a) override {
      CHECK(a.output.batch() == a.field("input").batch());
      a.result.terms.data()[1] = static_cast<float>(a.output.batch());
    }
  };
  const Model model = model_of(Context({.device = "cpu", .memory_limit = 4_MiB, .threads = 1}),
                               R"([{"type":"linear","input":1,"output":500}])");
  Trainer training(model, Contrast(), Sgd{});
  CHECK_ERROR(training.step(Batch({noise({100, 64, 1}, 1)})), OutOfMemory, "needs the whole batch");
  CHECK_ERROR(training.evaluate(Batch({noise({100, 64, 1}, 1)})), OutOfMemory, "needs the whole batch");
  training.step(Batch({noise({2, 64, 1}, 1)}));
  CHECK(training.take_progress().totals.count == 64);
}

TEST_CASE("going on from a batch needs a carried state") {
  const Model model = model_of(cpu(), R"([{"type":"gru","input":1,"hidden":2}])");
  Batch batch({noise({3, 2, 1}, 1)});
  CHECK_ERROR(model.predict(batch.set("restart", {ids({2}, {1, 0})})), InvalidArgument, "carried_sequences");
  CHECK_NOTHROW(model.predict(batch.set("restart", {ids({2}, {1, 1})})));
  CHECK_ERROR(model.warm_up(batch), InvalidArgument, "carried_sequences");
}

TEST_CASE("wrong options and wrong uses of the small layers and losses are named") {
  const auto predict = [](const char* layers) {
    return model_of(cpu(), layers).predict(Batch({noise({3, 2, 2}, 1)}));
  };
  CHECK_ERROR(predict(R"([{"type":"conv1d","input":2,"output":1,"kernel":4}])"), InvalidArgument,
              "spans 4 steps");
  CHECK_ERROR(predict(R"([{"type":"conv1d","input":2,"output":1,"kernel":1,"causal":true,"padding":1}])"),
              InvalidArgument, "pads itself");
  CHECK_ERROR(predict(R"([{"type":"slice","first":1,"count":2}])"), InvalidArgument, "gets only 2");
  CHECK_ERROR(predict(R"([{"type":"repeat"}])"), InvalidArgument, "not 3 steps");
  CHECK_ERROR(predict(R"([{"type":"residual","children":[{"type":"mean_pool"}]}])"), InvalidArgument,
              "must be float [3, 2, 2]");
  CHECK_ERROR(predict(R"([{"type":"input","field":"late"},{"type":"output","field":"late"}])"),
              InvalidArgument, "no earlier Output");
  CHECK_ERROR(predict(R"([{"type":"output","field":"output"}])"), InvalidArgument, "needs a name");
  CHECK_ERROR(
      predict(
          R"([{"type":"gru","input":2,"hidden":1,"bidirectional":true},{"type":"reverse"},{"type":"final_state"}])"),
      InvalidArgument, "mixture of directions");
  CHECK_ERROR(predict(R"([{"type":"activation","kind":"swish"}])"), DataError, "\"swish\" is not one of");
  CHECK_ERROR(predict(R"([{"type":"linear","input":2,"output":1,"bias":false}])"), DataError,
              "no option \"bias\"");
  CHECK_ERROR(predict(R"([{"type":"mean_pool","children":[]}])"), DataError, "no option \"children\"");
  CHECK_ERROR(QuantileLoss({{0.5F, 1}}), InvalidArgument, "below 1");
  CHECK_ERROR(HuberLoss({.delta = 0}), InvalidArgument, "delta");
  CHECK_ERROR(Weighted(Heads()), InvalidArgument, "outermost");

  const Model model = model_of(cpu(), R"([{"type":"linear","input":2,"output":3}])");
  const Batch batch = Batch({noise({3, 2, 2}, 1)}, {noise({3, 2, 3}, 2)})
                          .set("weights", {Tensor({2, 2, 1})})
                          .set("labels", {ids({3, 2}, {0, 1, 2, 3, 0, 0})});
  CHECK_ERROR(Trainer(model, Weighted(MeanSquaredError()), Sgd{}).step(batch), InvalidArgument,
              "[1, 2, 1] or [3, 2, 1], not [2, 2, 1]");
  CHECK_ERROR(Trainer(model, QuantileLoss({{0.1F, 0.9F}}), Sgd{}).step(batch), InvalidArgument,
              "2 outputs for each");
  CHECK_ERROR(Trainer(model, Heads().add(CrossEntropy(), {.target = "labels"}), Sgd{}).step(batch),
              InvalidArgument, "label 3 at step 1 of sequence 1 of \"labels\"");
}

TEST_CASE("A recurrent layer's options may be constants, and its names may be temporary") {
  constexpr trainer::RecurrentOptions constant{.input = 1, .hidden = 2};
  std::string name(40, 'a');
  const trainer::Lstm layer({.input = constant.input, .hidden = constant.hidden, .resets = name});
  name.assign(40, 'b');
  CHECK(layer.options().resets == std::string(40, 'a'));
}
