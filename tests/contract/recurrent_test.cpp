#include <algorithm>
#include <future>
#include <utility>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "contract/recurrent_cases.hpp"
#include "contract/target.hpp"
#include "support/contexts.hpp"

using namespace trainer;
using namespace contract;

namespace {

/// Each batch goes on from the last one's final states, except in the sequences that restart.
void check_carried_state(Target& target, const reference::StackShape& stack) {
  RecurrentSpec spec{.stack = stack, .lengths = {3, 6, 0, 4, 2}, .carried_sequences = 5, .parts = 2};
  const Case test_case = make_case(spec);
  target.attempt(test_case.name, stack, [&] {
    Runner runner(target.context(), test_case);
    Arrays given = draw(spec, 1);
    Arrays states;
    for (int n = 0; n < 4; ++n) {
      given["input"] = reference::Random(n).uniform(given["input"].shape);
      given["restart"] = reference::id_list({0, n == 2 ? 1 : 0, 0, n % 2, 0});
      for (auto& [name, state] : states) {
        for (int cell = 0; cell < stack.layers; ++cell) {
          for (int b = 0; b < spec.batch; ++b) {
            if (given["restart"].values[b] != 0) std::fill_n(state.at(cell, b), state.width(), 0);
          }
        }
      }
      states.insert(given.begin(), given.end());
      Arrays expected = solve(stack, states);
      states = {{"h_0", expected["h_n"]}};
      if (!stack.gru) states["c_0"] = expected["c_n"];
      for (const char* hidden : {"h_n", "c_n", "d_h_0", "d_c_0"}) expected.erase(hidden);
      target.expect_near(runner.run(given), expected);
    }
  });
}

constexpr int symbols = 30;
constexpr int tags = 6;

Model make_tagger(const Context& context, const reference::StackShape& stack, float dropout) {
  Model model(context, {.seed = seed});
  model.add<Embedding>({.symbols = symbols, .width = stack.input});
  model.add<Lstm>({stack.input, stack.hidden, stack.layers, true, dropout});
  model.add<Linear>({.input = 2 * stack.hidden, .output = tags});
  return model;
}

Arrays draw_sentences(reference::Random& random, int steps, int batch) {
  return {{"input", random.integers({steps, batch}, 0, symbols - 1)},
          {"target", random.integers({steps, batch}, 0, tags - 1)},
          {"lengths", random.integers({batch}, 1, steps)}};
}

void check_training(Target& target, const reference::StackShape& stack) {
  target.attempt("8 steps of a tagger, H" + std::to_string(stack.hidden), stack, [&] {
    constexpr int steps = 8;
    reference::Random random(5);
    Arrays given = draw_sentences(random, 7, 9);
    given.merge(with_prefix(draw_weights(stack, random), "1."));
    // Recurrent weights move least. Were they large, their rounding to fp32 would hide how far.
    for (auto& [name, array] : given) {
      for (double& value : array.values) value /= name.starts_with("1.weight_hh") ? 8 : 1;
    }
    given["0.weight"] = random.uniform({symbols, stack.input});
    given["2.weight"] = random.uniform({tags, 2 * stack.hidden}, 0.5);
    given["2.bias"] = random.uniform({tags}, 0.5);

    const Model model = make_tagger(target.context(), stack, 0);
    set_parameters(model, given);
    Trainer training(model, CrossEntropy(), Sgd{.rate = 0.3, .momentum = 0.5});
    for (int n = 0; n < steps; ++n) training.step(to_batch(given));
    target.expect_near(changes(training, given),
                       reference::train(reference::chain({{"0.", reference::embedding},
                                                          {"1.", reference::lstm},
                                                          {"2.", reference::linear},
                                                          {"3.", reference::cross_entropy}}),
                                        given, {reference::Rule::Kind::sgd, 0.3, 0.5}, steps));
  });
}

void check_queued_batches(Target& target, const reference::StackShape& stack) {
  target.attempt("queued batches, H" + std::to_string(stack.hidden), stack, [&] {
    const auto train = [&](bool waits) {
      const Model model = make_tagger(target.context(), stack, 0.2F);
      Trainer training(model, CrossEntropy(), Adam{.rate = 0.01}, {.clip = 1});
      reference::Random random(7);
      for (int n = 0; n < 16; ++n) {
        training.step(to_batch(draw_sentences(random, n % 3 == 0 ? 19 : 5, 6)));
        if (waits) target.context().synchronize();
      }
      target.expect(training.take_progress().skipped == 0, "steps were skipped");
      return download(target.context(), model.parameters());
    };
    target.expect_same_bits(train(false), train(true), "queued and awaited steps");
  });
}

void features(Target& target) {
  static const std::vector<Case> small = feature_cases(20);
  static const std::vector<Case> larger = feature_cases(136);
  target.check(small);
  target.check(larger);
  for (const int hidden : {20, 72}) {
    check_carried_state(target, {.hidden = hidden, .layers = 2});
    check_carried_state(target, {.gru = true, .hidden = hidden, .layers = 2});
    check_training(target, {.input = 10, .hidden = hidden, .layers = 2, .directions = 2});
    check_queued_batches(target, {.input = 10, .hidden = hidden, .layers = 2, .directions = 2});
  }
}

void sweep(Target& target) {
  if (target.context().location() == Location::host) return target.check(sweep_cases(1, 0.3));
  static const std::vector<Case> cases = sweep_cases(2, 5);
  target.check(cases);
}

void recomputation(Target& target) {
  static const std::vector<Case> cases = feature_cases(20, true);
  target.check(cases);
}

void sweep_with_resets(Target& target) {
  if (target.context().location() == Location::host) return target.check(sweep_cases(1, 0.1, true));
  static const std::vector<Case> cases = sweep_cases(1, 3, true);
  target.check(cases);
}

void long_sequences(Target& target) {
  static const std::vector<Case> cases{
      make_case({.stack = {.input = 1, .hidden = 32}, .steps = 2048, .batch = 3, .replayed = false}),
      make_case({.stack = {.gru = true, .hidden = 24, .directions = 2},
                 .steps = 2048,
                 .batch = 3,
                 .lengths = {700, 2048, 2047},
                 .replayed = false}),
      make_case({.stack = {.hidden = 96, .directions = 2},
                 .steps = 2048,
                 .batch = 2,
                 .lengths = {2048, 333},
                 .initial_state = true,
                 .final_state = true,
                 .replayed = false})};
  target.check(cases);

  // One step more than a call to cuDNN takes, where resets double them. The other precisions would add only
  // time.
  static const std::vector<Case> longest{
      make_case({.stack = {.input = 2, .hidden = 4}, .steps = 65536, .batch = 1, .replayed = false}),
      make_case({.stack = {.input = 2, .hidden = 4},
                 .steps = 32768,
                 .batch = 1,
                 .final_state = true,
                 .replayed = false,
                 .reset_every = 50})};
  if (target.precision() != Precision::tf32 && target.precision() != Precision::fp16) target.check(longest);
}

/// Few and small, yet they reach each kind of kernel.
void tiny(Target& target) {
  for (const int hidden : {20, 100, 300, 800}) {
    target.check({make_case({.stack = {.gru = hidden == 100, .hidden = hidden, .layers = 2, .directions = 2},
                             .steps = 4,
                             .batch = 3,
                             .lengths = {4, 0, 3},
                             .initial_state = true,
                             .final_state = true,
                             .dropout = 0.3F,
                             .replayed = false})});
  }
}

}  // namespace

TEST_CASE("The CPU has each recurrent feature right") { on_cpu(features); }
TEST_CASE("The CPU is right on a sweep of shapes") { on_cpu(sweep); }
TEST_CASE("The CPU is right on a sweep with resets") { on_cpu(sweep_with_resets); }
TEST_CASE("The CPU recomputes with each feature") { on_cpu(recomputation); }
TEST_CASE("The CPU is right on long sequences") { on_cpu(long_sequences); }

TEST_CASE("cuDNN has each recurrent feature right", "[gpu][cudnn]") { on_gpu(Engine::cudnn, features); }
TEST_CASE("cuDNN is right on a sweep of shapes", "[gpu][cudnn]") { on_gpu(Engine::cudnn, sweep); }
TEST_CASE("cuDNN is right on a sweep with resets", "[gpu][cudnn]") {
  on_gpu(Engine::cudnn, sweep_with_resets);
}
TEST_CASE("cuDNN recomputes with each feature", "[gpu][cudnn]") { on_gpu(Engine::cudnn, recomputation); }
TEST_CASE("cuDNN's persistent algorithms are right", "[gpu][cudnn]") {
  static const std::vector<Case> cases{
      make_case({.stack = {.hidden = 256}, .steps = 9, .batch = 8}),
      make_case({.stack = {.hidden = 384, .layers = 2}, .steps = 5, .batch = 16}),
      make_case({.stack = {.gru = true, .hidden = 1024}, .steps = 3, .batch = 24}),
      make_case({.stack = {.hidden = 768},
                 .steps = 6,
                 .batch = 8,
                 .lengths = {6, 0, 1, 2, 3, 4, 5, 6},
                 .initial_state = true,
                 .final_state = true}),
      make_case({.stack = {.hidden = 256}, .steps = 9, .batch = 8, .reset_every = 3}),
      make_case({.stack = {.gru = true, .hidden = 256}, .steps = 9, .batch = 8, .reset_every = 3}),
      make_case({.stack = {.hidden = 640}, .steps = 256, .batch = 8, .replayed = false})};
  on_gpu(Engine::cudnn, [](Target& target) { target.check(cases); });
}
TEST_CASE("cuDNN is right on small layers whose sizes are all multiples of 8", "[gpu][cudnn]") {
  static const std::vector<Case> cases = [] {
    std::vector<Case> made;
    for (int hidden = 8; hidden <= 128; hidden += 8) {
      for (const bool gru : {false, true}) {
        made.push_back(make_case(
            {.stack = {.gru = gru, .input = 16, .hidden = hidden}, .batch = 16, .replayed = false}));
      }
    }
    return made;
  }();
  on_gpu(Engine::cudnn, [](Target& target) { target.check(cases); });
}
TEST_CASE("cuDNN is right on long sequences", "[gpu][cudnn]") { on_gpu(Engine::cudnn, long_sequences); }

TEST_CASE("The fused engine has each recurrent feature right", "[gpu][fused]") {
  on_gpu(Engine::fused, features);
}
TEST_CASE("The fused engine is right on a sweep of shapes", "[gpu][fused]") { on_gpu(Engine::fused, sweep); }
TEST_CASE("The fused engine is right on a sweep with resets", "[gpu][fused]") {
  on_gpu(Engine::fused, sweep_with_resets);
}
TEST_CASE("The fused engine recomputes with each feature", "[gpu][fused]") {
  on_gpu(Engine::fused, recomputation);
}
TEST_CASE("The fused engine is right on layers too wide for a cluster", "[gpu][fused]") {
  const auto ragged = [](int batch, int steps) {
    std::vector<int> lengths(batch);
    for (int b = 0; b < batch; ++b) lengths[b] = b / 32 == 1 ? b % 2 : (7 * b + steps) % (steps + 1);
    return lengths;
  };
  // Tiles of one to four groups, a last one that isn't full, and more tiles than run at once.
  static const std::vector<Case> cases{
      make_case({{.hidden = 1024, .layers = 2}, 9, 5}),
      make_case({{.hidden = 1000}, 6, 125, ragged(125, 6), true, true}),
      make_case({{.gru = true, .hidden = 800, .directions = 2}, 5, 83, ragged(83, 5), true, true, 0.3F}),
      make_case({{.hidden = 600, .directions = 2}, 7, 30, ragged(30, 7)}),
      make_case({.stack = {.gru = true, .hidden = 768}, .steps = 5, .batch = 170, .inference = true}),
      make_case({{.hidden = 1150}, 6, 11, ragged(11, 6), true, true}),
      make_case({{.gru = true, .hidden = 1500, .directions = 2}, 5, 9, ragged(9, 5)}),
      make_case({{.hidden = 520}, 4, 200, ragged(200, 4), true, true}),
      make_case({.stack = {.hidden = 770}, .steps = 300, .batch = 1, .replayed = false})};
  on_gpu(Engine::fused, [](Target& target) { target.check(cases); }, true, {.hidden = 520});
}
TEST_CASE("The fused engine is right on batches of many tiles", "[gpu][fused]") {
  // These take the kernels with four units a thread, and on Hopper the last three those with six groups.
  static const std::vector<Case> cases = [] {
    std::vector<Case> made;
    for (const auto& [hidden, batch] : {std::pair{48, 1100},
                                        {99, 600},
                                        {190, 300},
                                        {256, 260},
                                        {380, 130},
                                        {448, 110},
                                        {250, 355},
                                        {392, 163},
                                        {512, 139}}) {
      RecurrentSpec spec{
          {.gru = hidden % 2 == 1, .hidden = hidden, .directions = 2}, 5, batch, {}, true, true, 0.25F};
      for (int b = 0; b < batch; ++b) spec.lengths.push_back((3 * b + b / 32) % 6);
      made.push_back(make_case(spec));
    }
    return made;
  }();
  on_gpu(Engine::fused, [](Target& target) { target.check(cases); });
}
TEST_CASE("The fused engine is right around the widest input that a sweep multiplies", "[gpu][fused]") {
  // That is 32 columns on a narrow batch and 64 on a wide one. The steps outlast the ring that holds x.
  static const std::vector<Case> cases = [] {
    std::vector<Case> made;
    for (const auto& [input, hidden, batch] :
         {std::array{32, 128, 9}, {33, 16, 9}, {47, 64, 1101}, {64, 120, 1101}, {65, 30, 1101}}) {
      RecurrentSpec spec{{.gru = input == 47, .input = input, .hidden = hidden, .directions = 2}, 11, batch};
      spec.stack.layers = hidden < 32 ? 2 : 1;
      for (int b = 0; b < batch; ++b) spec.lengths.push_back((5 * b + b / 8) % (b / 8 % 2 == 0 ? 12 : 5));
      spec.reset_every = input == 64 ? 4 : 0;
      made.push_back(make_case(spec));
      spec.inference = true;
      made.push_back(make_case(spec));
    }
    return made;
  }();
  on_gpu(Engine::fused, [](Target& target) { target.check(cases); });
}
TEST_CASE("The fused engine is right on stacks that run as a wavefront", "[gpu][fused]") {
  // They are long enough to be cut into chunks, and their sequences end in the first, in the last, and not at
  // all.
  static const std::vector<Case> cases = [] {
    std::vector<Case> made;
    for (const auto& [hidden, layers, steps] :
         {std::array{18, 3, 700}, {40, 5, 600}, {100, 2, 400}, {132, 3, 250}}) {
      for (const bool gru : {false, true}) {
        const reference::StackShape stack{.gru = gru, .input = 5, .hidden = hidden, .layers = layers};
        const std::vector<int> lengths{steps - 1, 0, 3, steps / 2, steps / 4};
        made.push_back(make_case({.stack = stack, .steps = steps, .batch = 2, .inference = gru}));
        made.push_back(make_case({stack, steps, 5, lengths, true, true, gru ? 0 : 0.2F}));
        made.push_back(
            make_case({.stack = stack, .steps = steps, .lengths = lengths, .frozen = gru, .reset_every = 5}));
      }
    }
    made.push_back(make_case(
        {.stack = {.input = 8, .hidden = 520, .layers = 2}, .steps = 160, .batch = 3, .replayed = false}));
    return made;
  }();
  on_gpu(Engine::fused, [](Target& target) { target.check(cases); });
}
TEST_CASE("The fused engine is right on long sequences", "[gpu][fused]") {
  on_gpu(Engine::fused, long_sequences);
}
TEST_CASE("Two threads that each need the whole card both finish, with the same bits", "[gpu][fused]") {
  if (!test::gpu_context()) return;
  const auto train = [] {
    const Model model =
        make_tagger(Context({.device = "cuda"}), {.input = 16, .hidden = 1000, .layers = 2}, 0.2F);
    Trainer training(model, CrossEntropy(), Adam());
    reference::Random random(3);
    const Batch batch = to_batch(draw_sentences(random, 40, 64));
    for (int n = 0; n < 200; ++n) training.step(batch);
    return training.take_progress().totals.loss;
  };
  auto other = std::async(std::launch::async, train);
  const double own = train();
  CHECK(own == other.get());
}
TEST_CASE("The fused engine is right without caching", "[gpu][fused][sanitize]") {
  on_gpu(Engine::fused, tiny, false);
}

TEST_CASE("A target doesn't pass by refusing, or by comparing nothing") {
  const auto passes = [](const Suite& suite) {
    Target target(Context({.device = "cpu"}));
    suite(target);
    return target.passed();
  };
  CHECK(passes([](Target& target) { target.attempt("holds", {}, [&] { target.expect(true, ""); }); }));
  CHECK_FALSE(passes([](Target&) {}));
  CHECK_FALSE(passes([](Target& target) { target.attempt("(meant to fail)", {}, [] {}); }));
  CHECK_FALSE(
      passes([](Target& target) { target.attempt("(meant to fail)", {}, [] { throw Unavailable("no"); }); }));
}
