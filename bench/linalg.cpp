#include <array>
#include <cmath>
#include <ostream>

#include "bench/benchmarks.hpp"
#include "bench/linalg_cases.hpp"

namespace trainer::bench {
namespace {

using linalg::Operation;
using linalg::Placement;

constexpr std::array placements{Placement::cpu, Placement::gpu, Placement::automatic};

void print_row(std::ostream& table, const Json& row) {
  std::vector<std::string> cells;
  for (const Json& ms : row["ms"].items())
    cells.push_back(std::isnan(ms.as<double>()) ? "-" : decimal(ms.as<double>(), 3));
  cells.push_back(row["auto_picks"].as<std::string>());
  const std::string name = concat(row["operation"].as<std::string>(), ", ", row["operands"].as<std::string>(),
                                  ", ", row["size"].as<int>());
  table << table_row(name, cells) << std::flush;
}

template <class T>
void sweep(const Context& context, const LinalgOptions& options, Operation operation, Location location,
           Json& rows, std::ostream* table) {
  std::vector<linalg::Solver> solvers;
  solvers.reserve(placements.size());
  for (const Placement placement : placements)
    solvers.emplace_back(context, linalg::SolverOptions{.placement = placement});
  const bool has_gpu = context.location() == Location::device;
  if (has_gpu) {
    const auto small = linalg_input<T>(operation, 16, 16);
    run<T>(solvers[1], operation, small, small);  // warms auto too
  }

  std::array<double, 2> ms_per_cube{};  // of the CPU and the GPU, at the last size
  for (const int size : options.sizes) {
    auto a = linalg_input<T>(operation, size, size), b = linalg_input<T>(Operation::qr, size, 1);
    if (location == Location::device) {
      a = upload(context, a);
      b = upload(context, b);
    }
    const Placement picked =
        solvers.back().plan({operation, size, size, 1, options.double_precision, location, a.order}).where;
    const double cube = std::pow(size, 3);
    Json times;
    for (std::size_t i = 0; i < placements.size(); ++i) {
      const bool on_gpu = (placements[i] == Placement::automatic ? picked : placements[i]) == Placement::gpu;
      double ms = NAN;
      if ((has_gpu || !on_gpu) && (size <= 512 || ms_per_cube[on_gpu] * cube <= 1000 * options.seconds)) {
        const auto timed = [&] { return milliseconds_of([&] { run<T>(solvers[i], operation, a, b); }); };
        ms = median_ms(timed);
        if (placements[i] != Placement::automatic && size >= 512) ms_per_cube[on_gpu] = ms / cube;
      }
      times.set(to_string(placements[i]), ms);
    }
    Json row;
    row.set("operation", to_string(operation))
        .set("operands", location == Location::host ? "host" : "device")
        .set("size", size)
        .set("ms", times)
        .set("auto_picks", to_string(picked));
    if (table != nullptr) print_row(*table, row);
    rows.push(row);
  }
}

}  // namespace

Json time_linalg(const ContextOptions& machine, LinalgOptions options, std::ostream* table) {
  if (options.sizes.empty()) options.sizes = {16, 32, 64, 128, 256, 512, 1024, 2048, 4096};
  std::sort(options.sizes.begin(), options.sizes.end());
  require(options.sizes.front() >= 1 && options.sizes.back() <= 32768,
          "--sizes takes numbers from 1 to 32768");
  std::vector<Operation> operations;
  operations.reserve(options.operations.size());
  for (const std::string& name : options.operations) operations.push_back(linalg::parse_operation(name));
  if (operations.empty()) {
    for (int i = 0; i <= static_cast<int>(Operation::svd); ++i)
      operations.push_back(static_cast<Operation>(i));
  }

  const Context context(machine);
  const char* type = options.double_precision ? "double" : "float";
  if (table != nullptr) {
    *table << "Milliseconds in " << type << " on " << context.description() << "\n"
           << table_row("operation, operands, size", {"cpu", "gpu", "auto", "picks"});
  }
  Json rows = Json::array();
  for (const Operation operation : operations) {
    const auto sweep_type = options.double_precision ? sweep<double> : sweep<float>;
    sweep_type(context, options, operation, Location::host, rows, table);
    if (context.location() == Location::device)
      sweep_type(context, options, operation, Location::device, rows, table);
  }
  return Json().set("device", context.device()).set("type", type).set("results", rows);
}

}  // namespace trainer::bench
