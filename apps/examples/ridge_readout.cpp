// A reservoir: an LSTM keeps its random weights, and only a linear readout of its states is fitted, in one
// least-squares solve. The solve runs on the GPU if it fits the memory limit, and on the CPU if not.
//
// ridge_readout [LIMIT_IN_MIB]
#include <cmath>
#include <cstdio>
#include <exception>
#include <random>
#include <string>
#include <vector>

#include <trainer/linalg.hpp>
#include <trainer/model.hpp>
#include <trainer/recurrent.hpp>

namespace {

constexpr int steps = 64, sequences = 64, hidden = 256, delay = 2;
constexpr int rows = steps * sequences;

struct Sample {
  trainer::Tensor states;      // [steps, sequences, hidden]
  std::vector<float> targets;  // [steps, sequences]: the input of `delay` steps before
};

Sample draw(const trainer::Model& reservoir, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> inputs(rows), targets(rows);
  for (float& input : inputs) input = uniform(random);
  for (int row = delay * sequences; row < rows; ++row) targets[row] = inputs[row - delay * sequences];
  const trainer::Batch batch({.values = trainer::Tensor({steps, sequences, 1}, inputs)});
  return {reservoir.predict(batch), targets};
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace trainer::literals;
  const std::size_t limit = (argc > 1 ? std::stoul(argv[1]) : 64) * 1_MiB;
  const trainer::Context context({.precision = trainer::Precision::fp32, .memory_limit = limit});
  trainer::Model reservoir(context);
  reservoir.add<trainer::Lstm>({.input = 1, .hidden = hidden, .orthogonal = true});
  const Sample train = draw(reservoir, 1), test = draw(reservoir, 2);

  trainer::linalg::Solver solver(context);
  const auto [readout, rank, plan] = solver.least_squares<float>(
      {train.states.data(), rows, hidden}, {train.targets.data(), rows, 1}, {.ridge = 1e-6});
  std::printf("solved on the %s: %s\n", std::string(to_string(plan.where)).c_str(), plan.why.c_str());

  double error = 0, variance = 0;
  for (int row = 0; row < rows; ++row) {
    double guess = 0;
    for (int unit = 0; unit < hidden; ++unit)
      guess += test.states.data()[row * hidden + unit] * readout(unit);
    error += std::pow(guess - test.targets[row], 2);
    variance += std::pow(test.targets[row], 2);
  }
  std::printf("on new sequences it explains %.1f%% of the input %d steps back\n",
              100 * (1 - error / variance), delay);
  return error < 0.1 * variance ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
