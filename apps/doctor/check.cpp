// Runs each engine and precision on this machine's GPU against the CPU, which the tests hold to a float64
// reference.
#include <algorithm>
#include <cmath>
#include <vector>

#include <trainer/program.hpp>

#include "apps/doctor/doctor.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace trainer::bench {
namespace {

struct Case {
  Workload workload;
  float forget_bias = 0;  ///< Added to the forget gates and taken from the input gates, for a long memory.
};

/// One for each family of kernels. All but the last are ragged.
std::vector<Case> cases() {
  return {{{"LSTM 2 x 32", 200, 16, {8, 32, 2, false}}},
          {{"BiLSTM 128", 100, 32, {8, 128, 1, true}}},
          {{"BiLSTM 2 x 256", 40, 32, {128, 256, 2, true}}},
          {{"BiGRU 320", 100, 32, {80, 320, 1, true}, true}},
          {{"BiLSTM 2 x 512", 50, 64, {512, 512, 2, true}}},
          {{"LSTM 1024", 50, 16, {256, 1024, 1, false}}},
          {{"LSTM 256, long memory", 1000, 8, {16, 256, 1, false}}, 7}};
}

struct Result {
  std::vector<std::vector<float>> arrays;  ///< The output, the input's gradient, and all weights' gradients.
  double ms = 0;
};

void open_forget_gates(const Model& model, int hidden, float bias) {
  const Context& context = model.context();
  const Tensor biases = model.parameters()[2].tensor;  // bias_ih_l0
  const Tensor values = context.download(biases);
  for (float& input_gate : values.slice(0, hidden).values()) input_gate -= bias;
  for (float& forget_gate : values.slice(hidden, hidden).values()) forget_gate += bias;
  context.copy(values, biases);
}

Result run(const Context& context, const Case& tried) {
  const Workload& workload = tried.workload;
  Model model(context);
  Recurrent& stack = workload.add_to(model);
  open_forget_gates(model, workload.stack.hidden, tried.forget_bias);
  const Tensor lengths =
      tried.forget_bias == 0 ? random_lengths(workload.steps, workload.batch, 1) : Tensor();
  const auto sequences = [&](int features, std::uint64_t seed) {
    return Sequences{context.upload(random_tensor({workload.steps, workload.batch, features}, 1, seed)),
                     context.upload(lengths)};
  };
  const Batch batch(sequences(workload.stack.input, 1), sequences(stack.output(), 2));
  Program program(model, Mode::train, [&](Pass& pass) {
    const Tensor output = stack.forward(pass, pass.batch()["input"]).values;
    return std::vector{output, stack.backward(pass, pass.batch()["target"].values, true)};
  });

  Result result;
  const auto append = [&](const Tensor& tensor) {
    const Tensor host = context.download(tensor);
    result.arrays.back().insert(result.arrays.back().end(), host.values().begin(), host.values().end());
  };
  for (const Tensor& tensor : program.run(batch)) {
    result.arrays.emplace_back();
    append(tensor);
  }
  result.arrays.emplace_back();
  for (const auto& gradient : model.gradients()) append(gradient.tensor);
  if (context.location() == Location::device) result.ms = median_ms(context, [&] { program.run(batch); });
  return result;
}

/// The largest error by relative norm, or NaN.
double worst_error(const Result& found, const Result& wanted) {
  double worst = 0;
  for (std::size_t array = 0; array < wanted.arrays.size(); ++array) {
    double difference = 0;
    double norm = 0;
    for (std::size_t i = 0; i < wanted.arrays[array].size(); ++i) {
      difference += std::pow(double{found.arrays[array][i]} - wanted.arrays[array][i], 2);
      norm += std::pow(wanted.arrays[array][i], 2);
    }
    if (std::isnan(difference)) return difference;
    worst = std::max(worst, std::sqrt(difference / norm));
  }
  return worst;
}

/// As in the tests, but the CPU that this compares with has an fp32 error of its own.
double tolerance(Precision precision, const Case& tried) {
  if (precision == Precision::bf16) return 2e-2;
  if (precision == Precision::fp32) return tried.forget_bias == 0 ? 2e-5 : 2e-4;
  return tried.forget_bias == 0 ? 2e-3 : 3e-3;
}

}  // namespace

Outcome check_engines(ContextOptions machine) {
  if (machine.device == "auto") machine.device = "cuda";
  const Context gpu(machine);
  require(gpu.location() == Location::device, "--check tries a GPU; leave out --device cpu");
  const Context cpu({.device = "cpu", .threads = machine.threads});
  Outcome outcome;
  outcome.text = concat("libtrainer ", version(), " on ", gpu.description(),
                        "\n\n| Stack | Engine | Precision | Error | Pass, ms | Verdict |\n"
                        "| --- | --- | --- | --- | --- | --- |\n");
  Json rows = Json::array();
  for (const Case& tried : cases()) {
    const Result wanted = run(cpu, tried);
    for (const Engine engine : {Engine::fused, Engine::cudnn}) {
      for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
        machine.engine = engine;
        machine.precision = precision;
        Result found;
        try {
          found = run(Context(machine), tried);
        } catch (const Unavailable& reason) {
          gpu.log(LogLevel::debug, concat(tried.workload.name, ": ", reason.what()));
          continue;
        }
        const double error = worst_error(found, wanted);
        const bool right = error <= tolerance(precision, tried);
        const bool excused =
            engine == Engine::cudnn && tried.forget_bias != 0 && precision != Precision::fp32;
        const char* verdict = right ? "right" : excused ? "beyond cuDNN's precision" : "WRONG";
        outcome.passed = outcome.passed && (right || excused);
        rows.push(Json()
                      .set("stack", tried.workload.name)
                      .set("engine", to_string(engine))
                      .set("precision", to_string(precision))
                      .set("error", error)
                      .set("ms", found.ms)
                      .set("verdict", verdict));
        outcome.text +=
            concat("| ", tried.workload.name, " | ", to_string(engine), " | ", to_string(precision), " | ",
                   decimal(error, 7), " | ", decimal(found.ms, 3), " | ", verdict, " |\n");
      }
    }
  }
  require<Unavailable>(!rows.items().empty(), "no engine runs on this GPU; --verbose gives the reasons");
  outcome.json.set("version", version())
      .set("description", gpu.description())
      .set("results", rows)
      .set("passed", outcome.passed);
  return outcome;
}

}  // namespace trainer::bench
