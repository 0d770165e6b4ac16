// Weights that remember: gates that stay near 0 and 1 over hundreds of steps, where fresh weights have them
// near a half. Rounding such a gate changes how long the cell remembers, and that error compounds.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "contract/recurrent_cases.hpp"
#include "contract/target.hpp"
#include "support/test.hpp"

using namespace trainer;
using namespace contract;

namespace {

/// Fresh weights whose gate that keeps the memory is pushed open by `bias`, and a loss at the last step only.
struct Saturated {
  RecurrentSpec spec;
  double bias;
  Case test_case;
};

Arrays draw_saturated(const RecurrentSpec& spec, double bias) {
  const int hidden = spec.stack.hidden;
  reference::Random random(1);
  Arrays given = draw_weights(spec.stack, random);
  for (auto& [name, array] : given) array = random.uniform(array.shape, 1 / std::sqrt(hidden));
  double* biases = given["bias_ih_l0"].values.data();
  for (int unit = 0; unit < hidden; ++unit) {
    // Rounded as the library will see them. An LSTM's input gate closes, as 1 - z does in a GRU.
    if (!spec.stack.gru) biases[unit] = static_cast<float>(biases[unit] - bias);
    biases[hidden + unit] = static_cast<float>(biases[hidden + unit] + bias);
  }
  const double unit_variance = std::sqrt(3);
  given["input"] = random.uniform({spec.steps, spec.batch, spec.stack.input}, unit_variance);
  given["d_output"] = Array({spec.steps, spec.batch, hidden});
  const Array last = random.uniform({spec.batch, hidden}, unit_variance);
  std::copy(last.values.begin(), last.values.end(), given["d_output"].row(spec.steps - 1));
  return given;
}

/// The last output, the input's gradient over the first tenth of the steps, and all weights' gradients as
/// one.
Arrays summary(const Arrays& results) {
  const Array& output = get(results, "output");
  const Array& d_input = get(results, "d_input");
  const int steps = output.shape[0];
  Arrays parts;
  parts["output"].values.assign(output.row(steps - 1), output.row(steps));
  parts["early"].values.assign(d_input.row(0), d_input.row(steps / 10));
  std::vector<double>& weights = parts["weights"].values;
  for (const auto& [name, array] : results) {
    if (name.ends_with("_l0")) weights.insert(weights.end(), array.values.begin(), array.values.end());
  }
  return parts;
}

Arrays run(const Context& context, const Case& test_case, const Arrays& given) {
  Arrays results;
  for (const auto& [name, tensor] : Runner(context, test_case).run(given)) results[name] = to_array(tensor);
  return results;
}

/// The reference would take minutes over the GPU's sizes. There the CPU stands in, which it checks at a small
/// size.
Saturated make_saturated(const RecurrentSpec& spec, double bias, bool by_reference) {
  Case test_case = make_case(spec);
  test_case.name += detail::concat(" bias ", bias);
  test_case.solution = later([=] {
    Arrays given = draw_saturated(spec, bias);
    Arrays expected =
        summary(by_reference ? solve(spec.stack, given) : run(Context({.device = "cpu"}), test_case, given));
    return Solution{std::move(given), std::move(expected)};
  });
  return {spec, bias, test_case};
}

std::vector<Saturated> saturated_cases(int hidden, int batch, bool by_reference) {
  std::vector<Saturated> cases;
  for (const auto& [steps, bias] : {std::pair{365, 3}, {365, 5}, {1000, 7}, {4000, 8}}) {
    for (const bool gru : {false, true}) {
      cases.push_back(
          make_saturated({{.gru = gru, .input = 16, .hidden = hidden}, steps, batch}, bias, by_reference));
    }
  }
  return cases;
}

/// The relative error allowed in the outputs and the weights' gradients of a long memory.
double allowed_error(const Target& target, int steps) {
  switch (target.precision()) {
    case Precision::bf16:
      return 2e-2;
    case Precision::fp16:
    case Precision::tf32:
      return 3e-3;
    default:
      return steps * 0x1p-23;  // each step rounds the gate once more
  }
}

bool is_cudnn(const Target& target) { return target.context().options().engine == Engine::cudnn; }

void check_saturated(Target& target, const std::vector<Saturated>& cases) {
  // In 16 bits cuDNN stores the gates themselves, and those hold sigmoid(3) = 0.95 well enough for the
  // weights' gradients. Nearer to 1 these are up to 84% off, and the early gradient is 5% off already.
  const bool is_fp16 = target.precision() == Precision::fp16;
  const bool rounds_gates = is_cudnn(target) && (is_fp16 || target.precision() == Precision::bf16);
  for (const Saturated& saturated : cases) {
    if (rounds_gates && saturated.bias > 3) continue;
    const Case& test_case = saturated.test_case;
    target.attempt(test_case.name, test_case.stack, [&] {
      const Solution& solution = test_case.solution.get();
      const Arrays found = summary(run(target.context(), test_case, solution.given));
      const auto compare = [&](const std::string& name, double tolerance) {
        target.expect_within(name, get(found, name), get(solution.expected, name), tolerance);
      };
      const double allowed = allowed_error(target, saturated.spec.steps);
      compare("output", allowed);
      compare("weights", allowed);
      // It falls below the smallest fp16 number, unless a Trainer scales the loss.
      if (!is_fp16 && !rounds_gates) compare("early", 2 * allowed);
    });
  }
}

/// Sample and hold: the target is the first input at the latest step where the second was 1.
Arrays draw_held_values(reference::Random& random, int steps, int batch) {
  constexpr int mean_gap = 25;
  Array input = random.uniform({steps, batch, 2});
  Array target({steps, batch, 1});
  for (int b = 0; b < batch; ++b) {
    for (int t = 0; t < steps; ++t) {
      const bool samples = t == 0 || random.integer(1, mean_gap) == 1;
      input.at(t, b)[1] = samples ? 1 : 0;
      *target.at(t, b) = samples ? *input.at(t, b) : *target.at(t - 1, b);
    }
  }
  return {{"input", input}, {"target", target}};
}

/// The weights of a layer that has learnt to sample and hold, and their error there as a share of the
/// variance.
std::pair<Arrays, double> train_to_hold(const reference::StackShape& stack) {
  constexpr int steps = 400;
  constexpr int scored_steps = 20;
  Model model(Context({.device = "cpu", .threads = 1}), {.seed = seed});
  add_layer(model, {stack});
  model.add<Linear>({.input = stack.hidden, .output = 1});
  Trainer training(model, MeanSquaredError(), Adam{.rate = 0.02}, {.clip = 1});
  reference::Random random(2);
  for (int n = 0; n < steps; ++n) {
    if (n == steps - scored_steps) training.take_progress();
    training.step(to_batch(draw_held_values(random, 40, 8)));
  }
  const Totals totals = training.take_progress().totals;
  Arrays weights;
  for (const auto& [name, tensor] : model.parameters()) weights[name] = to_array(tensor);
  return {without_prefix(weights, "0."), 3 * totals.loss / totals.count};
}

/// How far the reference's own gradients move when its matrices and input are rounded to so many significant
/// bits. No engine of that precision can be expected to do better.
double cost_of_rounding(const reference::StackShape& stack, const Solution& exact, int bits) {
  Arrays rounded = exact.given;
  for (const char* name : {"input", "weight_ih_l0", "weight_hh_l0"}) {
    for (double& value : rounded.at(name).values) {
      int exponent = 0;
      const double fraction = std::frexp(value, &exponent);
      value = std::ldexp(std::round(std::ldexp(fraction, bits)), exponent - bits);
    }
  }
  const Arrays moved = solve(stack, rounded);
  double worst = 0;
  for (const auto& [name, array] : exact.expected)
    worst = std::max(worst, relative_error(get(moved, name), array));
  return worst;
}

struct Trained {
  Case test_case;
  Solution solution;
  double cost_of_8_bits;
  double cost_of_11_bits;
};

Trained make_trained(bool gru, int hidden) {
  const RecurrentSpec spec{{.gru = gru, .input = 2, .hidden = hidden}, 200, 12};
  auto [given, error] = train_to_hold(spec.stack);
  CHECK(error < 0.05);
  reference::Random random(3);
  given["input"] = draw_held_values(random, spec.steps, spec.batch)["input"];
  given["d_output"] = random.uniform({spec.steps, spec.batch, hidden});
  Solution solution{given, solve(spec.stack, given)};
  std::erase_if(solution.expected, [](const auto& entry) { return entry.first.ends_with("_n"); });
  return {make_case(spec), solution, cost_of_rounding(spec.stack, solution, 8),
          cost_of_rounding(spec.stack, solution, 11)};
}

double allowed_in_gradients(const Target& target, const Trained& each) {
  const Precision precision = target.precision();
  if (precision == Precision::fp32) {
    // cuDNN's kernel for small layers is less exact than its others.
    return is_cudnn(target) && each.test_case.stack.hidden <= 128 ? 5e-5 : tolerance(precision);
  }
  const double cost = precision == Precision::bf16 ? each.cost_of_8_bits : each.cost_of_11_bits;
  // In 16 bits cuDNN rounds its gates and c as well, which costs as much again.
  return tolerance(precision) + (is_cudnn(target) && precision != Precision::tf32 ? 2 : 1) * cost;
}

void check_trained(Target& target, const std::vector<Trained>& cases) {
  for (const Trained& each : cases) {
    target.attempt(each.test_case.name + " trained", each.test_case.stack, [&] {
      // Weights so sensitive that anything would pass make no test.
      target.expect(each.cost_of_11_bits < 2 * tolerance(Precision::fp16), "the weights are not chaotic");
      const Arrays found = run(target.context(), each.test_case, each.solution.given);
      for (const auto& [name, array] : each.solution.expected) {
        target.expect_within(
            name, get(found, name), array,
            name == "output" ? tolerance(target.precision()) : allowed_in_gradients(target, each));
      }
    });
  }
}

void trained(Target& target) {
  static const std::vector<Trained> narrow{make_trained(false, 40), make_trained(true, 40)};
  check_trained(target, narrow);
  if (target.context().location() == Location::host) return;
  static const std::vector<Trained> wide{make_trained(false, 160), make_trained(true, 160)};
  check_trained(target, wide);
}

void saturated_on_gpu(Target& target) {
  static const std::vector<Saturated> wide = saturated_cases(256, 16, false);
  static const std::vector<Saturated> narrow = saturated_cases(48, 16, false);
  static const std::vector<Saturated> widest{
      make_saturated({{.input = 16, .hidden = 800}, 1000, 4}, 7, false)};
  for (const auto* cases : {&wide, &narrow, &widest}) check_saturated(target, *cases);
}

}  // namespace

TEST_CASE("The CPU is right with saturated gates") {
  on_cpu([](Target& target) { check_saturated(target, saturated_cases(32, 2, true)); });
}
TEST_CASE("The CPU is right with trained weights") { on_cpu(trained); }

TEST_CASE("cuDNN is right with saturated gates, as far as its format holds them",
          "[gpu][cudnn][long-memory]") {
  on_gpu(Engine::cudnn, saturated_on_gpu);
}
TEST_CASE("cuDNN is right with trained weights", "[gpu][cudnn][long-memory]") {
  on_gpu(Engine::cudnn, trained);
}

TEST_CASE("The fused engine is right with saturated gates", "[gpu][fused][long-memory]") {
  on_gpu(Engine::fused, saturated_on_gpu);
}
TEST_CASE("The fused engine is right with trained weights", "[gpu][fused][long-memory]") {
  on_gpu(Engine::fused, trained);
}
