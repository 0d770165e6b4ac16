#include <algorithm>
#include <string>
#include <vector>

#include <trainer/layers.hpp>
#include <trainer/training.hpp>

#include "bench/benchmarks.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace trainer::bench {
namespace {

constexpr int max_batches = 16;
constexpr double max_data_bytes = 1.2e9;
constexpr double wanted_ms = 300;

Trainer classifier(const Context& context, const Workload& workload) {
  Model model(context);
  const int width = workload.add_to(model).output();
  model.add<FinalState>();
  model.add<Linear>({width, 2});
  return {model, CrossEntropy(), Adam{.rate = 1e-4}};
}

InMemoryDataset examples(const Workload& workload, int batches, bool ragged) {
  const int count = batches * workload.batch;
  const Tensor lengths = random_lengths(workload.steps, count, 1);
  InMemoryDataset data;
  for (int i = 0; i < count; ++i) {
    const int steps = ragged ? lengths.values<std::int32_t>()[i] : workload.steps;
    data.add(random_tensor({steps, workload.stack.input}, 1, i), i % 2);
  }
  return data;
}

/// Milliseconds a step. The first round warms up, and the second tells how many fill the time.
double step_ms(const Context& context, int steps_per_round, const auto& run_rounds) {
  run_rounds(1);
  const double one = milliseconds_of(context, [&] { run_rounds(1); });
  if (one > wanted_ms) return one / steps_per_round;
  const int rounds = static_cast<int>(std::min(wanted_ms / one, 1000.0));
  return milliseconds_of(context, [&] { run_rounds(rounds); }) / (rounds * steps_per_round);
}

Json measure(ContextOptions machine, const Workload& workload, bool ragged) {
  const Context context(machine);
  const bool on_gpu = context.location() == Location::device;
  const double batch_bytes = 4.0 * workload.steps * workload.batch * workload.stack.input;
  const int batches =
      static_cast<int>(std::clamp<double>(max_data_bytes / batch_bytes, 2, on_gpu ? max_batches : 2));
  InMemoryDataset data = examples(workload, batches, ragged);
  Json row = Json().set("shape", workload.name).set("batch_mib", mebibytes(batch_bytes));

  data.start({.batch_size = workload.batch});
  const Batch first = data.batch(0);
  Batch resident;
  for (const auto& [name, field] : first.fields())
    resident.set(name, {context.upload(field.values), context.upload(field.lengths)});
  Trainer stepped = classifier(context, workload);
  row.set("resident_ms", step_ms(context, batches, [&](int rounds) {
            for (int i = 0; i < rounds * batches; ++i) stepped.step(resident);
          }));

  const auto time_fit_on = [&](const Context& chosen, const std::string& name) {
    Trainer fitted = classifier(chosen, workload);
    FitResult result;
    row.set(name + "_ms", step_ms(chosen, batches, [&](int epochs) {
              result = fitted.fit(data, {.epochs = epochs, .batch_size = workload.batch});
            }));
    row.set(name + "_data_wait", result.data_wait);
    chosen.trim();
  };
  time_fit_on(context, "fit");
  machine.resident_data = false;
  if (on_gpu) time_fit_on(Context(machine), "fit_from_host");
  return row;
}

}  // namespace

Outcome time_fit(const ContextOptions& machine, const ShapeOptions& shapes) {
  const Context context(machine);
  std::vector<std::string> fits{"fit"};
  std::vector<std::string> header{"resident ms", "fit ms", "data wait %"};
  if (context.location() == Location::device) {
    fits.emplace_back("fit_from_host");
    header.insert(header.end(), {"from host ms", "data wait %"});
  }
  std::string text = context.device() + " (" + context.description() + ")\n" + table_row("shape", header);
  Json results = Json::array();
  for (const Workload& workload : select_workloads(shapes)) {
    const Json row = measure(machine, workload, shapes.ragged);
    std::vector<std::string> figures{decimal(row["resident_ms"].as<double>(), 3)};
    for (const std::string& fit : fits) {
      figures.push_back(decimal(row[fit + "_ms"].as<double>(), 3));
      figures.push_back(decimal(100 * row[fit + "_data_wait"].as<double>()));
    }
    text += table_row(workload.name, figures);
    results.push(row);
  }
  return {Json()
              .set("device", context.device())
              .set("description", context.description())
              .set("ragged", shapes.ragged)
              .set("results", results),
          text};
}

}  // namespace trainer::bench
