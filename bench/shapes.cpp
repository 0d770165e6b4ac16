#include "bench/shapes.hpp"

#include <random>

#include <trainer/detail/messages.hpp>

namespace trainer::bench {
namespace {

std::vector<Workload> named_workloads() {
  // Name, steps, batch; input, hidden, layers, bidirectional.
  return {{"headline", 100, 64, {512, 512, 4, true}},
          {"headline-uni", 100, 64, {512, 512, 4, false}},
          {"tagger", 40, 32, {128, 256, 2, true}},
          {"sensor", 96, 32, {8, 128, 1, true}},
          {"speech", 400, 32, {80, 320, 3, true}},
          {"audio", 2048, 40, {1, 32, 1, false}},
          {"wide", 100, 128, {1024, 1024, 2, false}},
          {"long", 1024, 16, {768, 768, 1, false}},
          // From the configurations of public projects, which docs/performance.md names.
          {"flood", 365, 512, {128, 512, 1, false}},
          {"basins", 365, 256, {31, 128, 1, false}},
          {"basecall", 1667, 64, {1024, 1024, 5, false}},
          {"separation", 130, 1000, {128, 128, 1, true}},
          {"bands", 34, 804, {196, 392, 1, true}},
          {"robot", 24, 1024, {47, 64, 1, false}},
          {"charlm", 250, 100, {100, 1024, 1, false}},
          {"amp", 32768, 16, {1, 18, 3, false}},
          {"deepar", 96, 32, {50, 40, 2, false}}};
}

void apply(const ShapeOptions& options, Workload& workload) {
  RecurrentOptions& stack = workload.stack;
  const auto replace = [&](const char* name, int& size, int given) {
    require(given >= 0, "--", name, " must be positive, not ", given);
    if (given == 0 || given == size) return;
    size = given;
    workload.name += concat(" ", name, "=", given);
  };
  replace("steps", workload.steps, options.steps);
  replace("layers", stack.layers, options.layers);
  replace("input", stack.input, options.input);
  replace("hidden", stack.hidden, options.hidden);
  replace("batch", workload.batch, options.batch);
  stack.dropout = options.dropout;
  stack.dropout_per_sequence = options.dropout_per_sequence;
  stack.weight_dropout = options.weight_dropout;

  const std::string& model = options.model;
  if (model.empty()) return;
  if (model != "lstm" && model != "bilstm" && model != "gru" && model != "bigru") {
    throw InvalidArgument(concat("unknown model \"", model, "\"; use lstm, bilstm, gru or bigru"));
  }
  workload.gru = model.ends_with("gru");
  if (workload.gru || stack.bidirectional != model.starts_with("bi")) workload.name += " " + model;
  stack.bidirectional = model.starts_with("bi");
}

}  // namespace

double Workload::operations() const {
  const int directions = stack.bidirectional ? 2 : 1;
  const double inputs = stack.input + (stack.layers - 1.0) * directions * stack.hidden;
  const double weights =
      (gru ? 3.0 : 4.0) * stack.hidden * directions * (inputs + stack.layers * stack.hidden);
  return 6 * weights * steps * batch;  // a multiply and an add, once forward and twice backward
}

Recurrent& Workload::add_to(Model& model) const {
  if (gru) return model.add<Gru>(stack);
  return model.add<Lstm>(stack);
}

std::vector<Workload> select_workloads(const ShapeOptions& options) {
  std::vector<Workload> workloads = named_workloads();
  if (!options.shape.empty()) {
    std::string names;
    for (const Workload& workload : workloads) names += (names.empty() ? "" : ", ") + workload.name;
    std::erase_if(workloads, [&](const Workload& workload) { return workload.name != options.shape; });
    require(!workloads.empty(), "unknown shape \"", options.shape, "\"; use one of ", names);
  } else if ((options.steps | options.layers | options.input | options.hidden | options.batch) != 0) {
    workloads = {{"custom", 100, 32, {128, 128, 1, true}}};
  }
  for (Workload& workload : workloads) apply(options, workload);
  return workloads;
}

Tensor random_tensor(const Shape& shape, float scale, std::uint64_t seed) {
  std::minstd_rand generator(seed + 1);
  std::uniform_real_distribution<float> uniform(-scale, scale);
  Tensor tensor(shape);
  for (float& value : tensor.values()) value = uniform(generator);
  return tensor;
}

Tensor random_lengths(int steps, int batch, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::uniform_int_distribution<std::int32_t> uniform((steps + 3) / 4, steps);
  Tensor lengths({batch}, DType::int32);
  for (std::int32_t& length : lengths.values<std::int32_t>()) length = uniform(generator);
  lengths.values<std::int32_t>()[0] = steps;
  return lengths;
}

}  // namespace trainer::bench
