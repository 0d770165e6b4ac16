#include <algorithm>
#include <cstdlib>

#include "apps/doctor/doctor.hpp"
#include "bench/benchmarks.hpp"
#include "support/contexts.hpp"

using namespace trainer;

namespace {

const ContextOptions cpu{.device = "cpu", .threads = 1};
const bench::ShapeOptions tiny{.steps = 12, .input = 4, .hidden = 16, .batch = 4};

// A sanitizer holds freed memory back, so that no process is flat under it.
#if defined(TEST_SANITIZED)
constexpr bool host_can_be_flat = false;
#else
constexpr bool host_can_be_flat = true;
#endif

bool says(const bench::Outcome& outcome, const std::string& part) {
  return outcome.text.find(part) != std::string::npos;
}

std::filesystem::path program_folder() { return std::filesystem::canonical("/proc/self/exe").parent_path(); }

}  // namespace

TEST_CASE("a soak is flat, and writes its samples") {
  const test::TemporaryFolder folder;
  bench::SoakOptions options{
      .shape = tiny, .epochs = 500, .csv = folder.path() / "soak.csv", .svg = folder.path() / "soak.svg"};
  options.shape.ragged = GENERATE(false, true);
  const bench::Outcome outcome = bench::soak(cpu, options);
  INFO(outcome.text);
  if (host_can_be_flat) CHECK(outcome.passed);
  CHECK(outcome.json["memory"]["driver_allocations_after_warmup"].as<double>() == 0);
  CHECK(outcome.json["steps_per_second"].as<double>() > 0);

  const std::string csv = test::read_file(options.csv), svg = test::read_file(options.svg);
  CHECK(csv.starts_with("epoch,seconds,driver_allocations,host_rss_mib,reserved_mib\n2,"));
  CHECK(std::count(csv.begin(), csv.end(), '\n') == 251);
  CHECK((svg.starts_with("<svg") && svg.ends_with("</svg>\n") && svg.find("nan") == std::string::npos));
}

TEST_CASE("a soak catches a leak of 4 KiB a step on the host") {
  std::vector<std::vector<char>> leaked;
  const bench::Outcome outcome = bench::soak(
      cpu, {.shape = tiny, .after_step = [&](const Context&, int) { leaked.emplace_back(4096, 1); }});
  INFO(outcome.text);
  CHECK_FALSE(outcome.passed);
  CHECK(says(outcome, "the host grew"));
}

TEST_CASE("a soak catches leaked tensors that are too small for the host's allowance") {
  std::vector<Tensor> leaked;
  const auto leak = [&](const Context& context, int) { leaked.push_back(context.tensor({64})); };
  const bench::Outcome outcome = bench::soak(cpu, {.shape = tiny, .epochs = 100, .after_step = leak});
  CHECK_FALSE(outcome.passed);
  CHECK(says(outcome, "taken from the driver"));
}

TEST_CASE("a soak on the GPU is flat, and catches a leak outside its own allocator", "[gpu]") {
  const auto other = test::gpu_context();
  if (!other) return;
  const bench::Outcome clean = bench::soak({.device = "cuda"}, {.shape = tiny, .epochs = 200});
  INFO(clean.text);
  CHECK(clean.passed);
  std::vector<Tensor> leaked;
  const auto leak = [&](const Context&, int) { leaked.push_back(other->tensor({16384})); };
  const bench::Outcome leaky =
      bench::soak({.device = "cuda"}, {.shape = tiny, .epochs = 200, .after_step = leak});
  CHECK_FALSE(leaky.passed);
  CHECK(says(leaky, "the device grew"));
}

TEST_CASE("a soak refuses bad options before it starts") {
  const test::TemporaryFolder folder;
  CHECK_ERROR(bench::soak(cpu, {.shape = tiny, .epochs = 3}), InvalidArgument, "--epochs");
  const auto never = [](const Context&, int) { FAIL("it has started"); };
  CHECK_ERROR(
      bench::soak(cpu, {.shape = tiny, .csv = folder.path() / "absent/soak.csv", .after_step = never}),
      IoError, "soak.csv");
}

TEST_CASE("the doctor is of use without a GPU") {
  const bench::Outcome outcome = bench::doctor(cpu, "");
  INFO(outcome.text);
  CHECK(outcome.json["cycles"]["kinds"].items().front()["verdict"].as<std::string>() == "is given back");
  CHECK(outcome.json["context"]["memory_report"]["host"]["total_mib"].as<double>() > 1);
}

TEST_CASE("the doctor measures a library in another process, and survives a bad one") {
  const std::string library = program_folder() / "libheavy_library.so";
  const double cost = bench::doctor(cpu, library).json["library"]["lazy"]["host_mib"].as<double>();
  CHECK(cost > 23);
  if (host_can_be_flat) CHECK(cost < 26);

  const test::TemporaryFolder folder;
  CHECK_ERROR(bench::doctor(cpu, folder.path() / "absent.so"), DataError, "absent.so");
  CHECK_ERROR(bench::doctor(cpu, folder.write("text.so", "no library")), InvalidArgument, "can't measure");
  setenv("HEAVY_LIBRARY_CRASHES", "1", 1);
  CHECK_ERROR(bench::doctor(cpu, library), InvalidArgument, "signal");
  unsetenv("HEAVY_LIBRARY_CRASHES");
}

TEST_CASE("The doctor finds both engines right, and checks only a GPU", "[gpu]") {
  if (!test::gpu_context()) return;
  const auto outcome = trainer::bench::check_engines({});
  INFO(outcome.text);
  CHECK(outcome.passed);
  CHECK(outcome.text.find("| LSTM 256, long memory | fused | fp16 |") != std::string::npos);
  CHECK_ERROR(trainer::bench::check_engines({.device = "cpu"}), trainer::InvalidArgument, "tries a GPU");
}
