#include <trainer/training.hpp>

#include "bench/benchmarks.hpp"
#include "bench/shapes.hpp"

namespace trainer::bench {
namespace {

constexpr int context_rounds = 200;

// The first step runs directly and is captured, and the others are replayed.
void train_in_new_context(const ContextOptions& options) {
  Model model{Context(options)};
  model.add<Lstm>({.input = 32, .hidden = 64, .bidirectional = true});
  Trainer training(model, MeanSquaredError{}, Adam{});
  const Batch batch({random_tensor({16, 8, 32}, 1, 0)}, {random_tensor({16, 8, 128}, 0.5F, 1)});
  for (int step = 0; step < 3; ++step) training.step(batch);
  training.take_progress();
}

void measure_contexts(const Context& observer, Outcome& outcome) {
  ContextOptions options = observer.options();
  options.device = observer.device();
  options.log = {};
  // cuDNN is the engine that has handles to leave behind.
  if (observer.location() == Location::device && options.engine == Engine::automatic)
    options.engine = Engine::cudnn;
  train_in_new_context(options);
  const MemoryUsage first = memory_usage(observer);
  for (int round = 1; round < context_rounds; ++round) train_in_new_context(options);
  const MemoryUsage last = memory_usage(observer);

  const double host = mebibytes(last.host_resident) - mebibytes(first.host_resident);
  const double device = mebibytes(last.device_used.value_or(0)) - mebibytes(first.device_used.value_or(0));
  outcome.passed = outcome.passed && host <= 1 && device <= 0;
  outcome.json.set(
      "contexts",
      Json().set("rounds", context_rounds).set("host_growth_mib", host).set("device_growth_mib", device));
  outcome.text +=
      concat(context_rounds, " contexts, each training a model, left ", decimal(host, 2), " MiB on the host",
             last.device_used ? concat(" and ", decimal(device), " MiB on the device") : "",
             " beyond what the first left\n");
}

void measure_leases(const Context& context, Outcome& outcome) {
  const Json leases = ask_probe(context.device(), {"handles"});
  const Json cap = ask_probe(context.device(), {"cap"});
  const double allowed = cap.items().back()["device_mib"].as<double>();
  outcome.text += table_row("A cuBLAS product and a cuDNN lease on", {"cuBLAS", "cuDNN", "device MiB"});
  for (const Json& row : leases["loads"].items()) {
    const double cost = row["device_mib"].as<double>();
    outcome.passed = outcome.passed && cost <= allowed;
    outcome.text += table_row(
        "  " + row["load"].as<std::string>(),
        {concat(row["cublas_handles"].as<int>()), concat(row["cudnn_handles"].as<int>()), decimal(cost)});
  }
  outcome.text += concat("The same on the cap's worth of handles without the pool costs ", decimal(allowed),
                         " MiB\nA cuBLAS lease with its workspace takes ",
                         decimal(leases["lease_ns"].as<double>(), 0), " ns\n");
  outcome.json.set("leases", leases).set("cap_without_pool", cap);
}

}  // namespace

Outcome measure_handles(const ContextOptions& machine) {
  const Context context(machine);
  Outcome outcome{.json = Json().set("device", context.device()),
                  .text = concat(context.device(), " (", context.description(), ")\n")};
  if (context.location() == Location::device) measure_leases(context, outcome);
  measure_contexts(context, outcome);
  outcome.json.set("bounded", outcome.passed);
  outcome.text += outcome.passed
                      ? "memory is bounded\n"
                      : "MEMORY GREW beyond its bound (in this process or, on the device, another)\n";
  return outcome;
}

}  // namespace trainer::bench
