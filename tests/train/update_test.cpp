#include <algorithm>
#include <cmath>

#include <trainer/custom.hpp>
#include <trainer/layers.hpp>

#include "support/contexts.hpp"
#include "trainers.hpp"

using namespace trainer;
using test::cpu;
using test::weights_of;

namespace {

void check_thawing(const Context& context) {
  constexpr double rate = 1e-4;
  const test::TemporaryFolder folder;
  const Batch batch({Tensor({1, 1, 1}, std::vector{1.0F})}, {Tensor({1, 1, 1}, std::vector{50.0F})});
  const auto make = [&] {
    Model model(context);
    model.add<Linear>({1, 1});
    model.add<Linear>({1, 1});
    return Trainer(model, MeanSquaredError(), Adam{.rate = rate});
  };
  Trainer trainer = make();
  Layer& first = *trainer.model().layers().children().front();
  // Under a steady gradient, each of Adam's steps is as long as the rate.
  const auto check_steps = [&](Trainer& stepped, int count) {
    for (int i = 0; i < count; ++i) {
      const float before = weights_of(stepped)[0];
      stepped.step(batch);
      CHECK(std::abs(std::abs(weights_of(stepped)[0] - before) / rate - 1) < 0.02);
    }
  };
  for (int round = 0; round < 2; ++round) {
    first.set_frozen(true);
    for (int i = 0; i < 200; ++i) trainer.step(batch);
    trainer.save_checkpoint(folder.path() / "frozen");
    first.set_frozen(false);
    check_steps(trainer, 3);
  }
  Trainer resumed = make();
  resumed.load_checkpoint(folder.path() / "frozen");
  check_steps(resumed, 3);
  CHECK(weights_of(resumed) == weights_of(trainer));
}

void check_sparse_updates(const Context& context, const Optimizer& optimizer) {
  constexpr int width = 37;
  const auto make = [&](bool sparse) {
    Model model(context);
    model.add<Embedding>({.symbols = 50, .width = width, .sparse_updates = sparse});
    model.add<Linear>({width, 2});
    return Trainer(model, CrossEntropy(), optimizer, {.clip = 0.1});
  };
  const auto batch_of = [](const std::vector<std::int32_t>& ids) {
    return Batch({Tensor({2, 2}, ids), Tensor({2}, std::vector<std::int32_t>{2, 1})},
                 {Tensor({2, 2}, std::vector<std::int32_t>{0, 1, 1, 0})});
  };
  Trainer sparse = make(true), dense = make(false);
  const std::vector<float> first = weights_of(sparse);
  for (int i = 0; i < 3; ++i) {
    for (Trainer* trainer : {&sparse, &dense}) trainer->step(batch_of({3, 49, 3, 7}));  // 7 is padding
  }
  const std::vector<float> before = weights_of(sparse), wanted = weights_of(dense);
  sparse.step(batch_of({0, 3, 0, 49}));
  const std::vector<float> after = weights_of(sparse);
  bool as_dense = true, others_stay = true, used_move = true;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const std::size_t row = i / width;
    if (row == 3 || row >= 49) {
      as_dense = as_dense && std::abs(before[i] - wanted[i]) < 1e-6;
    } else {
      others_stay = others_stay && before[i] == first[i];
    }
    if (row == 0 || row == 3) used_move = used_move && after[i] != before[i];
    if (row == 49) others_stay = others_stay && after[i] == before[i];
  }
  CHECK(as_dense);
  CHECK(others_stay);
  CHECK(used_move);
}

void check_sparse_updates(const Context& context) {
  check_sparse_updates(context, AdamW{.rate = 0.01, .weight_decay = 0.1});
  check_sparse_updates(context, Sgd{.rate = 1, .momentum = 0.9});
}

}  // namespace

TEST_CASE("a thawed layer's steps are as long as a new one's") { check_thawing(cpu()); }
TEST_CASE("a sparse embedding updates the rows in use as a dense one does, and no others") {
  check_sparse_updates(cpu());
}

TEST_CASE("thawed layers and sparse embeddings are updated alike on the GPU", "[gpu]") {
  if (const auto context = test::gpu_context({.precision = Precision::fp32})) {
    check_thawing(*context);
    check_sparse_updates(*context);
  }
}

TEST_CASE("a loss that counts nothing doesn't pass in silence") {
  std::string log;
  Model model(
      Context({.device = "cpu", .threads = 1, .log = [&](LogLevel, std::string_view line) { log += line; }}));
  model.add<Linear>({1, 2});
  const Batch batch({Tensor({1, 1, 1})}, {Tensor({1, 1}, std::vector<std::int32_t>{-1})});
  Trainer unlabelled(model, CrossEntropy(), Sgd());
  unlabelled.step(batch);
  CHECK(unlabelled.take_progress().totals.count == 0);
  CHECK(log.find("1 steps changed no weight") != std::string::npos);

  struct Forgetful final : CustomLoss {
    void compute(const Arguments& arguments) override {
      std::ranges::fill(arguments.result.gradient.values(), 1);
    }
  };
  Trainer forgetful(model, Forgetful(), Sgd());
  forgetful.step(batch);
  CHECK_ERROR(forgetful.take_progress(), InvalidArgument, "counted no target");
  CHECK_NOTHROW(forgetful.take_progress());

  log.clear();
  Trainer two_heads(model, Heads().add(CrossEntropy()).add(Forgetful()), Sgd());
  for (int look = 0; look < 2; ++look) {
    two_heads.step({{Tensor({1, 1, 1})}, {Tensor({1, 1}, DType::int32)}});
    CHECK(two_heads.take_progress().totals.count == 1);
  }
  CHECK(log == "head 1 of the loss has counted no target so far, so it has trained nothing");
}
