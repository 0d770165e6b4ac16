#include <cmath>
#include <limits>
#include <utility>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "contract/recurrent_cases.hpp"
#include "contract/target.hpp"
#include "support/test.hpp"

using namespace trainer;
using namespace contract;
using detail::concat;

namespace {

/// Draws the arrays of one grid, and collects cases on it.
class Grid {
 public:
  Grid(int steps, int batch, bool ragged, std::vector<Case>& cases)
      : steps_(steps), batch_(batch), ragged_(ragged), cases_(cases) {}

  Array values(int width, double scale = 1) { return random.uniform({steps_, batch_, width}, scale); }
  Array pooled(int width) { return random.uniform({1, batch_, width}); }
  Array ids(int low, int high) { return random.integers({steps_, batch_}, low, high); }
  Array spellings(int letters) { return random.integers({steps_, batch_, letters}, -1, 5); }
  Array mask(float rate, bool per_sequence, int width) const {
    return factors(layer_mask("0", rate, per_sequence), steps_, batch_, width);
  }

  void add_case(const std::string& name, Arrays given, const reference::Operation& operation,
                const std::function<Body(Model&)>& build) {
    if (ragged_) {
      given["lengths"] = random.integers({batch_}, 1, steps_);
      given["lengths"].values[1] = 0;
    }
    cases_.push_back({.name = concat(name, " T", steps_, " B", batch_, ragged_ ? " ragged" : ""),
                      .build = build,
                      .solution = later([=] { return Solution{given, operation(given)}; }),
                      .parts = batch_ == 7 ? 2 : 1,
                      .on_device = batch_ == 3});
  }
  void add_layers(const std::string& name, Arrays given, const reference::Operation& operation,
                  const std::function<void(Model&)>& add) {
    add_case(name, std::move(given), operation, [add](Model& model) {
      add(model);
      return forward_and_backward(model);
    });
  }
  void add_loss(const std::string& name, Arrays given, const reference::Operation& operation,
                const std::function<std::shared_ptr<Loss>()>& make) {
    add_case(name, std::move(given), operation, [make](Model& model) {
      model.add<Dropout>({.rate = 0});
      return evaluate(model, make());
    });
  }

  reference::Random random{3};

 private:
  int steps_;
  int batch_;
  bool ragged_;
  std::vector<Case>& cases_;
};

/// The input itself, then a linear map of it.
Arrays concatenation(const Arrays& given) {
  const Array& dy = get(given, "d_output");
  const int width = get(given, "input").width();
  Arrays own = without_prefix(given, "0.1.0.");
  own.insert(given.begin(), given.end());
  Array& d_right = own["d_output"] = Array({dy.shape[0], dy.shape[1], dy.width() - width});
  const int rows = dy.shape[0] * dy.shape[1];
  for (int row = 0; row < rows; ++row)
    std::copy_n(dy.at(0, row) + width, d_right.width(), d_right.at(0, row));

  Arrays mapped = reference::linear(own);
  Array y(dy.shape);
  const std::vector<int> lengths = lengths_of(given);
  for (int row = 0; row < rows; ++row) {
    if (row / dy.shape[1] >= lengths[row % dy.shape[1]]) continue;
    std::copy_n(get(given, "input").at(0, row), width, y.at(0, row));
    std::copy_n(mapped["output"].at(0, row), d_right.width(), y.at(0, row) + width);
    for (int j = 0; j < width; ++j) mapped["d_input"].at(0, row)[j] += dy.at(0, row)[j];
  }
  return {{"output", y}, {"d_input", mapped["d_input"]}, {"d_0.1.0.weight", mapped["d_weight"]}};
}

constexpr int spelling_hidden = 6;

/// Each word as a sequence of its own.
Arrays spelling(const Arrays& given) {
  const Array& words = get(given, "input");
  const int rows = words.shape[0] * words.shape[1];
  const std::vector<int> lengths = lengths_of(given);
  Arrays unfolded = given;
  Array& ids = unfolded["input"] = Array({words.width(), rows});
  Array& letters = unfolded["lengths"] = Array({rows});
  for (int row = 0; row < rows; ++row) {
    if (row / words.shape[1] >= lengths[row % words.shape[1]]) continue;
    for (int n = 0; n < words.width() && words.at(0, row)[n] >= 0; letters.values[row] = ++n) {
      *ids.at(n, row) = words.at(0, row)[n];
    }
  }
  unfolded["d_output"].shape = {1, rows, 2 * spelling_hidden};
  const auto ends = [](const Arrays& own) { return final_state(own, spelling_hidden); };
  return reference::chain(
      {{"0.embedding.", reference::embedding}, {"0.lstm.", reference::lstm}, {"0.final.", ends}})(unfolded);
}

void add_layer_cases(Grid& grid, int width) {
  reference::Random& random = grid.random;
  const int output = width / 2 + 4;
  const std::string size = concat(" W", width);
  const Arrays mapping{{"weight", random.uniform({output, width}, 1 / std::sqrt(width))},
                       {"bias", random.uniform({output})}};
  const auto with = [](Arrays first, Arrays second) {
    first.merge(second);
    return first;
  };

  grid.add_layers("linear" + size,
                  with(mapping, {{"input", grid.values(width)}, {"d_output", grid.values(output)}}),
                  reference::linear, [=](Model& model) { model.add<Linear>({width, output}); });
  for (const int symbols : {3, 1000}) {
    grid.add_layers(concat("embedding of ", symbols, size),
                    {{"input", grid.ids(0, symbols - 1)},
                     {"weight", random.uniform({symbols, width})},
                     {"d_output", grid.values(width)}},
                    reference::embedding, [=](Model& model) { model.add<Embedding>({symbols, width}); });
  }
  for (const bool per_sequence : {false, true}) {
    grid.add_layers((per_sequence ? "dropout per sequence" : "dropout") + size,
                    {{"input", grid.values(width)},
                     {"mask", grid.mask(0.4F, per_sequence, width)},
                     {"d_output", grid.values(width)}},
                    reference::dropout, [=](Model& model) { model.add<Dropout>({0.4F, per_sequence}); });
  }
  const Arrays to_pool{{"input", grid.values(width)}, {"d_output", grid.pooled(width)}};
  grid.add_layers("mean pool" + size, to_pool, reference::mean_pool,
                  [](Model& model) { model.add<MeanPool>(); });
  grid.add_layers(
      "final state" + size, to_pool, [=](const Arrays& given) { return final_state(given, width); },
      [](Model& model) { model.add<FinalState>(); });
  grid.add_layers("concat" + size,
                  with(with_prefix(mapping, "0.1.0."),
                       {{"input", grid.values(width)}, {"d_output", grid.values(width + output)}}),
                  concatenation, [=](Model& model) {
                    auto& both = model.add<Concat>();
                    both.branch().add<Dropout>({.rate = 0});
                    both.branch().add<Linear>({width, output});
                  });
  const reference::StackShape reader{.input = 4, .hidden = spelling_hidden, .directions = 2};
  grid.add_layers("spelling",
                  with(with_prefix(draw_weights(reader, random), "0.lstm."),
                       {{"input", grid.spellings(5)},
                        {"0.embedding.weight", random.uniform({6, 4})},
                        {"d_output", grid.values(2 * spelling_hidden)}}),
                  spelling, [](Model& model) { model.add<Spelling>({6, 4, spelling_hidden}); });
}

void add_loss_cases(Grid& grid, int width) {
  const std::string size = concat(" W", width);
  const int classes = width + 1;
  Array scores = grid.values(classes, 4);
  std::fill_n(scores.at(0, 0), classes, 100);  // a tie, and too large for a plain exponential
  Arrays given{{"input", scores}, {"target", grid.ids(-1, classes - 1)}};
  given["target"].values[0] = 0;
  grid.add_loss("cross-entropy" + size, given, reference::cross_entropy,
                [] { return std::make_shared<CrossEntropy>(); });

  const Array& weights = given["class_weights"] = grid.random.integers({classes}, 1, 4);
  const CrossEntropy::Options options{{weights.values.begin(), weights.values.end()}};
  grid.add_loss("weighted cross-entropy" + size, given, reference::cross_entropy,
                [=] { return std::make_shared<CrossEntropy>(options); });

  Array targets = grid.values(width);
  for (std::size_t i = 3; i < targets.values.size(); i += 5) {
    targets.values[i] = std::numeric_limits<double>::quiet_NaN();
  }
  grid.add_loss("squared error" + size, {{"input", grid.values(width)}, {"target", targets}},
                reference::squared_error, [] { return std::make_shared<MeanSquaredError>(); });
}

/// Twenty clipped steps, on more weights than one block of threads holds.
void check_optimizer(Target& target, const std::string& name, const Optimizer& optimizer) {
  target.attempt("20 steps of " + name, {}, [&] {
    reference::Random random(9);
    const Arrays given{{"input", random.uniform({9, 31, 131})},
                       {"target", random.uniform({9, 31, 67})},
                       {"lengths", random.integers({31}, 0, 9)},
                       {"0.bias", random.uniform({67}, 0.1)},
                       {"0.weight", random.uniform({67, 131}, 0.1)}};
    Model model(target.context());
    model.add<Linear>({131, 67});
    set_parameters(model, given);
    Trainer training(model, MeanSquaredError(), optimizer, {.clip = 0.08});
    for (int n = 0; n < 20; ++n) training.step(to_batch(given));

    const auto& settings = optimizer.state();
    const reference::Rule rule{static_cast<reference::Rule::Kind>(settings.kind),
                               settings.rate,
                               settings.beta1,
                               settings.beta2,
                               settings.epsilon,
                               settings.weight_decay,
                               0.08};
    const auto operation = reference::chain({{"0.", reference::linear}, {"1.", reference::squared_error}});
    target.expect_near(changes(training, given), train(operation, given, rule, 20));
  });
}

void check_skipped_step(Target& target) {
  target.attempt("a step with an infinite gradient", {}, [&] {
    reference::Random random(4);
    const Arrays sound{{"input", random.uniform({3, 4, 5})}, {"target", random.uniform({3, 4, 2})}};
    Arrays broken = sound;
    broken["input"].values[7] = std::numeric_limits<double>::infinity();
    const auto train = [&](const std::vector<Arrays>& batches) {
      Model model(target.context());
      model.add<Linear>({5, 2});
      Trainer training(model, MeanSquaredError(), Adam{});
      for (const Arrays& batch : batches) training.step(to_batch(batch));
      target.expect(training.take_progress().skipped == std::ssize(batches) - 2,
                    "the count of skipped steps");
      return download(target.context(), model.parameters());
    };
    Arrays expected;
    for (const auto& [name, tensor] : train({sound, sound})) expected[name] = to_array(tensor);
    target.expect_near(train({sound, broken, sound}), expected);
  });
}

struct GridSpec {
  int steps;
  int batch;
  bool ragged;
  int width;
};

std::vector<Case> make_cases(const std::vector<GridSpec>& specs) {
  std::vector<Case> cases;
  for (const auto& [steps, batch, ragged, width] : specs) {
    Grid grid(steps, batch, ragged, cases);
    add_layer_cases(grid, width);
    add_loss_cases(grid, width);
  }
  return cases;
}

void layers(Target& target) {
  static const std::vector<Case> cases = make_cases(
      {{4, 8, false, 16}, {1, 1, false, 9}, {5, 7, true, 1}, {6, 3, true, 1031}, {45, 37, true, 35}});
  target.check(cases);
  check_skipped_step(target);
  check_optimizer(target, "SGD", Sgd{.rate = 1, .momentum = 0.9, .weight_decay = 0.01});
  // With a tiny epsilon, Adam would turn the rounding of a gradient near zero into a whole step.
  check_optimizer(target, "Adam", Adam{.rate = 0.003, .epsilon = 1e-4, .weight_decay = 0.01});
  check_optimizer(target, "AdamW", AdamW{0.003, 0.8, 0.99, 1e-4, 0.1});
}

}  // namespace

TEST_CASE("The CPU has the other layers, the losses and the optimizers right") { on_cpu(layers); }

TEST_CASE("The GPU has the other layers, the losses and the optimizers right", "[gpu][kernels]") {
  on_gpu(Engine::automatic, layers);
}

TEST_CASE("The GPU's layers and losses are right without caching", "[gpu][kernels][sanitize]") {
  std::vector<Case> cases = make_cases({{5, 7, true, 35}});
  for (Case& test_case : cases) test_case.replayed = false;
  on_gpu(
      Engine::automatic,
      [&](Target& target) {
        target.check(cases);
        check_skipped_step(target);
      },
      false);
}
