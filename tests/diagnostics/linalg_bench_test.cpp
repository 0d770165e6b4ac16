#include <cmath>
#include <sstream>

#include "bench/benchmarks.hpp"
#include "support/test.hpp"

using trainer::bench::time_linalg;

TEST_CASE("the linalg benchmark times every operation and says what auto picks") {
  const trainer::ContextOptions cpu{.device = "cpu", .threads = 1};
  std::ostringstream table;
  const auto rows = time_linalg(cpu, {.sizes = {8}}, &table)["results"].items();
  CHECK(rows.size() == 7);
  for (const auto& row : rows) {
    CHECK((row["ms"]["cpu"].as<double>() > 0 && std::isnan(row["ms"]["gpu"].as<double>())));
    CHECK(row["auto_picks"].as<std::string>() == "cpu");
    CHECK(table.str().find(row["operation"].as<std::string>()) != std::string::npos);
  }
  CHECK_ERROR(time_linalg(cpu, {.sizes = {0}}, nullptr), trainer::InvalidArgument, "--sizes");
  CHECK_ERROR(time_linalg(cpu, {.operations = {"lu"}}, nullptr), trainer::InvalidArgument, "lu_solve");
}
