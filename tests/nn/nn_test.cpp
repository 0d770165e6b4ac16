#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include <trainer/custom.hpp>
#include <trainer/layers.hpp>
#include <trainer/program.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "nn/support.hpp"

using namespace trainer;
using namespace test;

namespace {

Batch regression(int steps, int batch, unsigned seed) {
  Tensor lengths({batch}, DType::int32);
  for (int b = 0; b < batch; ++b) lengths.values<std::int32_t>()[b] = steps - b % steps;
  return {{noise({steps, batch, 3}, seed), lengths}, {noise({steps, batch, 2}, seed + 1)}};
}

Model regressor(const Context& context, int hidden = 8) {
  Model model(context);
  model.add<Lstm>({.input = 3, .hidden = hidden, .layers = 2, .bidirectional = true, .dropout = 0.2F});
  model.add<Linear>({2 * hidden, 2});
  return model;
}

template <class Visit>
void for_real_rows(const Sequences& sequences, const Visit& visit) {
  for (int row = 0; row < sequences.steps() * sequences.batch(); ++row) {
    if (row / sequences.batch() < sequences.lengths.values<std::int32_t>()[row % sequences.batch()])
      visit(row);
  }
}

/// A Linear from 3 features to 2, written by a user.
class HostLinear final : public CustomLayer {
 public:
  HostLinear() {
    declare("weight", {2, 3}, {Init::Kind::uniform, 1 / std::sqrt(3.0F)});
    declare("bias", {2}, {Init::Kind::uniform, 1 / std::sqrt(3.0F)});
  }
  bool fails = false;

 private:
  int output_features(int /*input_features*/) const override { return 2; }
  void compute(const Forward& f) override {
    for_real_rows(f.input, [&](int row) {
      for (int o = 0; o < 2; ++o) {
        float& y = f.output.data()[2 * row + o] = f.parameters[1].data()[o];
        for (int i = 0; i < 3; ++i)
          y += f.parameters[0].data()[3 * o + i] * f.input.values.data()[3 * row + i];
      }
    });
  }
  void differentiate(const Backward& b) override {
    if (fails) throw std::runtime_error("the user's own");
    for_real_rows(b.input, [&](int row) {
      for (int o = 0; o < 2; ++o) {
        const float dy = b.output_gradient.data()[2 * row + o];
        b.parameter_gradients[1].data()[o] += dy;
        for (int i = 0; i < 3; ++i) {
          b.parameter_gradients[0].data()[3 * o + i] += dy * b.input.values.data()[3 * row + i];
          b.input_gradient.data()[3 * row + i] += dy * b.parameters[0].data()[3 * o + i];
        }
      }
    });
  }
};

class HostSquaredError final : public CustomLoss {
  void compute(const Arguments& a) override {
    for_real_rows(a.output, [&](int row) {
      for (int i = 2 * row; i < 2 * row + 2; ++i) {
        const float error = a.output.values.data()[i] - a.target.values.data()[i];
        a.result.terms.data()[3 * row] += error * error;
        a.result.terms.data()[3 * row + 1] += 1;
        if (a.result.gradient) a.result.gradient.data()[i] = 2 * error;
      }
    });
  }
};

void check_custom_parts(const Context& context) {
  Model own(context);
  Model built_in(context);
  for (Model* model : {&own, &built_in}) model->add<Gru>({.input = 3, .hidden = 3});
  auto& layer = own.add<HostLinear>();
  built_in.add<Linear>({3, 2});
  for (Model* model : {&own, &built_in}) model->add<Linear>({2, 2});
  Trainer own_training(own, HostSquaredError{}, Sgd{});
  Trainer training(built_in, MeanSquaredError{}, Sgd{});
  const std::vector<float> first = weights(own);
  for (unsigned step = 0; step < 4; ++step) {
    layer.fails = true;  // by then, the layer above has added to its gradients
    CHECK_ERROR(own_training.step(regression(5, 4, 99)), std::runtime_error, "the user's own");
    layer.fails = false;
    own_training.step(regression(5, 4, step));
    training.step(regression(5, 4, step));
  }
  CHECK(near(weights(own), weights(built_in)));
  CHECK(!near(weights(own), first));
}

void check_splitting(ContextOptions options) {
  const Batch batch = regression(60, 192, 1);
  std::size_t needed = 0;
  const auto train = [&] {
    Trainer training(regressor(Context(options), 32), MeanSquaredError{}, Sgd{.momentum = 0.5});
    needed = training.bytes_needed(batch);
    for (int step = 0; step < 3; ++step) training.step(batch);
    const Tensor output = training.model().predict(batch);
    std::vector<float> all = weights(training.model());
    all.insert(all.end(), output.values().begin(), output.values().end());
    return all;
  };
  const std::vector<float> whole = train();
  std::vector<std::string> lines;
  options.memory_limit = needed / 3;
  options.log = [&](LogLevel, std::string_view line) { lines.emplace_back(line); };
  CHECK(near(train(), whole));
  REQUIRE(lines.size() == 1);
  CHECK(lines[0].find("accumulating") != std::string::npos);

  Trainer cramped(regressor(Context(options), 32), MeanSquaredError{}, Sgd{});
  CHECK_ERROR(cramped.step(regression(20000, 2, 1)), OutOfMemory, "a single sequence needs");
  CHECK_NOTHROW(cramped.step(regression(5, 2, 1)));
}

void check_wrong_batches(const Context& context) {
  Model model(context);
  model.add<Embedding>({10, 4});
  model.add<Lstm>({.input = 4, .hidden = 4});
  model.add<Linear>({4, 3});
  Trainer training(model, CrossEntropy{}, Adam{});
  const std::vector<float> first = weights(model);
  const Tensor words = ids({2, 2}, {1, 2, 3, -7});
  const Tensor tags = ids({2, 2}, {0, 1, 2, 99});
  const Tensor lengths = ids({2}, {2, 1});

  CHECK_ERROR(training.step({{words}, {ids({2, 2}, {0, 0, 0, 0})}}), InvalidArgument,
              "id -7 at step 1 of sequence 1");
  CHECK_ERROR(training.step({{words, lengths}, {ids({2, 2}, {0, 3, 0, 0})}}), InvalidArgument,
              "label 3 at step 0");
  CHECK_ERROR(training.step({{words, ids({2}, {3, 1})}, {tags}}), InvalidArgument, "length 3");
  CHECK_ERROR(training.step({{words, ids({2}, {1, -1})}, {tags}}), InvalidArgument, "length -1");
  CHECK_ERROR(training.step({{noise({2, 2, 4}, 0)}, {tags}}), InvalidArgument, "takes int32 ids");
  CHECK_ERROR(training.step(Batch({words, lengths})), InvalidArgument, "\"target\"");
  CHECK_ERROR(training.step(Batch()), InvalidArgument, "empty");
  CHECK(weights(model) == first);

  training.step({{words, lengths}, {tags}});  // what is wrong in these lies in the padding
  CHECK(training.take_progress().totals.count == 3);
  // Both would be padded to the same number of steps.
  CHECK_ERROR(training.step({{words, lengths}, {Tensor({3, 2}, DType::int32), lengths}}), InvalidArgument,
              "int32 [2, 2] to match the model's output, not int32 [3, 2]");
}

}  // namespace

TEST_CASE("a user's layer and loss train as the built-in ones, also after one throws") {
  check_custom_parts(cpu());
}
TEST_CASE("a batch over the limit is split, with the same result and one log line") {
  check_splitting({.device = "cpu"});
}
namespace {

void check_result_steps(const Context& context) {
  const Model model = regressor(context);
  for (const int steps : {16, 13}) {
    const Batch plain = regression(steps, 4, 1);
    Batch other_first;
    other_first.set("other", regression(10, 4, 2)["input"]).set("input", plain["input"]);
    const Tensor found = model.predict(other_first), expected = model.predict(plain);
    CHECK(found.shape() == Shape{steps, 4, 2});
    CHECK(std::ranges::equal(found.values(), expected.values()));
  }
}

}  // namespace

TEST_CASE("a result has the input's steps, whatever other fields come first") { check_result_steps(cpu()); }

TEST_CASE("a refused prediction leaves the carried state alone") {
  const auto second_try = [](bool refused_first) {
    Model model(cpu());
    model.add<Lstm>({.input = 3, .hidden = 4, .carried_sequences = 2});
    const Batch batch({noise({5, 2, 3}, 1)});
    if (refused_first) CHECK_ERROR(model.predict(batch, Tensor({3})), InvalidArgument, "output");
    return model.predict(batch).values()[0];
  };
  CHECK(second_try(true) == second_try(false));
}

TEST_CASE("a wrong batch is named and changes nothing") { check_wrong_batches(cpu()); }

TEST_CASE("custom parts, splitting and wrong batches on the GPU", "[gpu]") {
  const auto context = test::gpu_context({.precision = Precision::fp32});
  if (!context) return;
  check_custom_parts(*context);
  check_splitting(context->options());
  check_wrong_batches(*context);
  check_result_steps(*context);
}

TEST_CASE("a caller's device buffers are read afresh, however many there are", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  const Model model = regressor(*context);
  std::vector<Tensor> buffers;
  for (unsigned i = 0; i < 40; ++i) {
    buffers.push_back(context->tensor({6, 4, 3}));
    for (unsigned run = 0; run < 3; ++run) {  // directly, captured, replayed
      const Tensor input = noise({6, 4, 3}, 3 * i + run);
      context->copy(input, buffers.back());
      const Tensor output = model.predict(Batch({buffers.back()}));
      const Tensor expected = model.predict(Batch({input}));
      CHECK(std::ranges::equal(output.values(), expected.values()));
    }
  }
}

TEST_CASE("large batches queued without waiting train as when each is awaited", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  std::vector<Batch> batches;
  batches.reserve(8);
  for (unsigned i = 0; i < 8; ++i) batches.push_back(regression(400 + 60 * (i % 3), 256, i));
  const auto train = [&](bool waits) {
    Trainer training(regressor(*context), MeanSquaredError{}, Adam{});
    for (const Batch& batch : batches) {
      training.step(batch);
      if (waits) context->synchronize();
    }
    return weights(training.model());
  };
  CHECK(train(false) == train(true));
}

TEST_CASE("wrong options and wrong models are named") {
  Model model(cpu());
  CHECK_ERROR(model.add<Lstm>({.input = 3}), InvalidArgument, "hidden");
  CHECK_ERROR(model.add<Lstm>({.input = 3, .hidden = 4, .dropout = 1}), InvalidArgument, "dropout");
  CHECK_ERROR(model.add<Lstm>({.input = 3, .hidden = 4, .projection = 4}), InvalidArgument, "projection");
  CHECK_ERROR(model.add<Gru>({.input = 3, .hidden = 4, .bidirectional = true, .carried_sequences = 2}),
              InvalidArgument, "bidirectional");
  CHECK_ERROR(model.add<Linear>({0, 2}), InvalidArgument, "input");
  CHECK_ERROR(Optimizer(Adam{.rate = NAN}), InvalidArgument, "learning rate");
  CHECK_ERROR(model.parameters(), InvalidArgument, "no layers");

  model.add<Lstm>({.input = 3, .hidden = 4, .carried_sequences = 2}).set_name("encoder");
  auto& head = model.add<Linear>({5, 2});
  CHECK_ERROR(model.predict(Batch({noise({2, 2, 7}, 0)})), InvalidArgument,
              "layer encoder must be float [2, 2, 3]");
  CHECK_ERROR(model.predict(Batch({noise({2, 2, 3}, 0)})), InvalidArgument,
              "layer 1 must be float [2, 2, 5]");
  CHECK_ERROR(model.add<MeanPool>(), InvalidArgument, "first use");
  Program backward_alone(model, Mode::train,
                         [&](Pass& pass) { return std::vector{head.backward(pass, {}, true)}; });
  CHECK_ERROR(backward_alone.run(Batch({noise({2, 2, 3}, 0)})), InvalidArgument, "must follow its forward");
}

TEST_CASE("a layer can be frozen and thawed between steps") {
  const Model model = regressor(cpu());
  Layer& head = *model.layers().children().back();
  Trainer training(model, MeanSquaredError{}, AdamW{});
  const auto head_moves = [&] {
    const float before = head.parameters()[0].value.values()[0];
    training.step(regression(4, 3, 0));
    return head.parameters()[0].value.values()[0] != before;
  };
  CHECK(head_moves());
  head.set_frozen(true);
  CHECK(!head_moves());
  head.set_frozen(false);
  CHECK(head_moves());
  model.layers().set_frozen(true);
  CHECK_ERROR(head_moves(), InvalidArgument, "nothing to train");
}

TEST_CASE("an orthogonal start makes each gate's matrix orthogonal") {
  constexpr int hidden = 6;
  Model model(cpu());
  model.add<Lstm>({.input = 2, .hidden = hidden, .orthogonal = true});
  const Tensor matrix = model.parameters()[1].tensor;
  for (int a = 0; a < 4 * hidden; ++a) {
    for (int b = a / hidden * hidden; b <= a; ++b) {
      float dot = 0;
      for (int k = 0; k < hidden; ++k) dot += matrix.data()[a * hidden + k] * matrix.data()[b * hidden + k];
      CHECK(std::abs(dot - (a == b ? 1.0F : 0.0F)) < 1e-5F);
    }
  }
}
