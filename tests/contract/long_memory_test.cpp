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

/// To so many significant bits.
Arrays rounded(Arrays arrays, int bits) {
  for (auto& [name, array] : arrays) {
    for (double& value : array.values) {
      int exponent = 0;
      const double fraction = std::frexp(value, &exponent);
      value = std::ldexp(std::round(std::ldexp(fraction, bits)), exponent - bits);
    }
  }
  return arrays;
}

void trained(Target& target) {
  static const std::vector<Case> cases = [] {
    std::vector<Case> made;
    for (const bool gru : {false, true}) {
      const RecurrentSpec spec{{.gru = gru, .input = 2, .hidden = 40}, 200, 12};
      const auto [weights, error] = train_to_hold(spec.stack);
      CHECK(error < 0.05);
      reference::Random random(3);
      Arrays given = weights;
      given["input"] = draw_held_values(random, spec.steps, spec.batch)["input"];
      given["d_output"] = random.uniform({spec.steps, spec.batch, spec.stack.hidden});
      // A trained memory is sensitive to its weights, so both sides get ones that every format holds.
      given = rounded(given, 8);
      Case& test_case = made.emplace_back(make_case(spec));
      test_case.name += " trained";
      test_case.solution = later([=] {
        Arrays expected = solve(spec.stack, given);
        std::erase_if(expected, [](const auto& entry) { return entry.first.ends_with("_n"); });
        return Solution{given, expected};
      });
    }
    return made;
  }();
  if (!is_cudnn(target)) return target.check(cases);
  // cuDNN rounds its gates in 16 bits, and in fp32 its kernel for small layers is less exact.
  const double allowed = (target.precision() == Precision::fp32 ? 5 : 2) * tolerance(target.precision());
  for (const Case& test_case : cases) {
    target.attempt(test_case.name, test_case.stack, [&] {
      const Solution& solution = test_case.solution.get();
      const Arrays found = run(target.context(), test_case, solution.given);
      for (const auto& [name, array] : solution.expected)
        target.expect_within(name, get(found, name), array, allowed);
    });
  }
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
