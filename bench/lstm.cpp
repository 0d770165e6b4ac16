#include "bench/lstm.hpp"

#include <algorithm>
#include <iomanip>
#include <map>
#include <ostream>

#include <trainer/layers.hpp>
#include <trainer/program.hpp>
#include <trainer/training.hpp>

#include "bench/timing.hpp"

namespace trainer::bench {
namespace {

using detail::Json;

// The rate of a large GEMM, in operations a millisecond.
double gemm_rate(ContextOptions machine, Precision precision) {
  machine.precision = precision;
  const Context context(machine);
  const int size = context.location() == Location::device ? 6144 : 1024;
  const Batch batch({context.upload(random_tensor({1, size, size}, 1, 0))});
  const auto time_linear = [&](int output) {
    Model model(context);
    Linear& linear = model.add<Linear>({size, output});
    Program program(model, Mode::infer, [&](Pass& pass) {
      return std::vector{linear.forward(pass, pass.batch()["input"]).values};
    });
    return median_ms(context, [&] { program.run(batch); });
  };
  // On a GPU the layer first converts both operands, and a thin one shows what converting one costs.
  const double converting = context.location() == Location::device ? 2 * time_linear(8) : 0;
  const double whole = time_linear(size);  // on a shared card it may come out shorter than its part
  return 2.0 * size * size * size / std::max(whole - converting, whole / 2);
}

void print(std::ostream& table, const Json& row) {
  table << std::left << std::setw(14) << row["shape"].as<std::string>() + " " << std::setw(12)
        << row["engine"].as<std::string>() << std::setw(10) << row["precision"].as<std::string>()
        << std::right << std::fixed << std::setprecision(3);
  for (const char* key : {"ms", "floor_ms", "step_ms"}) {
    if (const auto value = row.find(key)) table << std::setw(10) << value->as<double>();
  }
  table << (row["default"].as<bool>() ? "  (auto)" : "") << '\n' << std::flush;
}

}  // namespace

Json time_pass(const Context& context, const Workload& workload, bool ragged, bool whole_step) {
  Model model(context);
  Recurrent& stack = workload.add_to(model);
  Json row = Json()
                 .set("shape", workload.name)
                 .set("precision", to_string(model.training_precision(workload.batch)))
                 .set("engine", model.engine());

  const Tensor lengths =
      ragged ? context.upload(random_lengths(workload.steps, workload.batch, 1)) : Tensor();
  const auto sequences = [&](int features, float scale) {
    return Sequences{
        context.upload(random_tensor({workload.steps, workload.batch, features}, scale, features)), lengths};
  };
  const Batch batch(sequences(workload.stack.input, 1), sequences(stack.output(), 0.1F));
  Program program(model, Mode::train, [&](Pass& pass) {
    stack.forward(pass, pass.batch()["input"]);
    return std::vector{stack.backward(pass, pass.batch()["target"].values, true)};
  });
  row.set("ms", median_ms(context, [&] {
            model.clear_gradients();
            program.run(batch);
          }));
  if (whole_step) {
    Trainer training(model, MeanSquaredError{}, Adam{.rate = 1e-4}, {.clip = 5});
    row.set("step_ms", median_ms(context, [&] { training.step(batch); }));
  }
  return row;
}

Json time_recurrent_passes(const ContextOptions& machine, const ShapeOptions& shapes, bool whole_step,
                           std::ostream* table) {
  const std::vector<Workload> workloads = select_workloads(shapes);
  const Context chosen(machine);
  std::vector<Engine> engines{machine.engine};
  const bool compares = machine.engine == Engine::automatic && chosen.location() == Location::device;
  if (compares) engines = {Engine::cudnn, Engine::fused, Engine::automatic};
  if (table != nullptr) {
    *table << chosen.device() << " (" << chosen.description() << ")" << (shapes.ragged ? ", ragged" : "")
           << "\nshape         engine      precision    pass ms  floor ms"
           << (whole_step ? "   step ms\n" : "\n");
  }

  Json results = Json::array();
  std::map<Precision, double> rates;
  for (const Workload& workload : workloads) {
    Model by_default(chosen);
    workload.add_to(by_default);
    const std::string default_engine = compares ? by_default.engine() : "";
    bool has_default_row = false;
    for (const Engine engine : engines) {
      // `auto` gets a row of its own only where it is not simply one of the two.
      if (engine == Engine::automatic && has_default_row) continue;
      ContextOptions options = machine;
      options.device = chosen.device();
      options.engine = engine;
      Json row;
      try {
        row = time_pass(Context(options), workload, shapes.ragged, whole_step);
      } catch (const Unavailable& reason) {
        if (!compares) throw;
        chosen.log(LogLevel::info, workload.name + ": " + reason.what());
        continue;
      }
      const Precision precision = parse_precision(row["precision"].as<std::string>());
      if (!rates.contains(precision)) rates[precision] = gemm_rate(options, precision);
      row.set("floor_ms", workload.operations() / rates[precision]);
      row.set("default", default_engine == row["engine"].as<std::string>());
      has_default_row = has_default_row || row["default"].as<bool>();
      if (table != nullptr) print(*table, row);
      results.push(row);
    }
  }
  return Json()
      .set("device", chosen.device())
      .set("description", chosen.description())
      .set("ragged", shapes.ragged)
      .set("results", results);
}

}  // namespace trainer::bench
