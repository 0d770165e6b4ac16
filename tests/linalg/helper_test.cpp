#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "contract.hpp"
#include "internal/child_process.hpp"
#include "internal/helper.hpp"
#include "internal/shared_library.hpp"
#include "programs.hpp"
#include "simulated_gpu.hpp"
#include "support/test.hpp"

using namespace trainer;
using namespace trainer::linalg;

namespace {

/// A card as the parent sees it, and the command that the next helper starts with.
struct Site {
  std::vector<std::string> command{test::program("simulated_helper")};
  GpuRoom room{.free = 1_GiB, .startup = 600_MiB};

  Solver solver(const SolverOptions& options) {
    const HelperSite site{[this] { return command; }, [this] { return room; },
                          [this] { room.free += std::exchange(room.cached, 0); }};
    return solver_on(test::machine_with(make_helper_gpu(site, options)), options);
  }
};

/// Whether the process runs, and the id of its parent.
std::pair<bool, int> state_of(const std::filesystem::path& process) {
  std::string line;
  std::getline(std::ifstream(process / "stat"), line);
  const std::size_t name_end = line.rfind(')');
  if (name_end == std::string::npos) return {false, 0};
  return {line[name_end + 2] != 'Z', std::stoi(line.substr(name_end + 4))};
}

/// Those not yet reaped included.
std::vector<int> children() {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    if (state_of(entry.path()).second == getpid()) found.push_back(std::stoi(entry.path().filename()));
  }
  return found;
}

Plan solve(Solver& solver) {
  test::Caller call{&solver};
  return test::check_operation(call, Operation::lu_solve, test::definite(6, 1)).plan;
}

}  // namespace

TEST_CASE("one kept helper serves the whole contract, and ends when released") {
  Site site;
  Solver solver = site.solver({.placement = Placement::isolated, .keep_helper = true});
  test::Caller call{.solver = &solver, .wide = GENERATE(false, true), .expected = Placement::isolated};
  solve(solver);
  const std::vector<int> helper = children();
  CHECK(helper.size() == 1);
  for (const int n : {0, 1, 12}) test::check_accuracy(call, n);
  test::check_errors(call);
  CHECK(children() == helper);
  solver.release();
  CHECK(children().empty());
}

TEST_CASE("a helper that isn't kept ends with its call") {
  Site site;
  Solver solver = site.solver({.placement = Placement::isolated});
  CHECK(solver.plan({Operation::qr, 9, 9}).gpu_needed > site.room.startup);
  CHECK(children().empty());
  CHECK(solve(solver).where == Placement::isolated);
  CHECK(children().empty());
  test::Caller call{&solver};
  CHECK_ERROR(call(Operation::cholesky, test::Table{2, 2}), NotPositiveDefinite, "diagonal");
  CHECK(children().empty());
}

TEST_CASE("a helper that dies, hangs or talks nonsense leads to the fallback") {
  const auto [step, fault, why] =
      GENERATE(table<std::string, std::string, std::string>({{"open", "die", "signal 9"},
                                                             {"workspace", "exit", "status 7"},
                                                             {"run", "die", "signal 9"},
                                                             {"run", "fail", "a simulated fault"},
                                                             {"run", "babble", "no valid answer"},
                                                             {"run", "hang", "no answer in 0.5 s"},
                                                             {"open", "freeze", "no answer in 0.5 s"}}));
  Site site{.command = {test::program("simulated_helper"), step, fault}};
  const bool waits = why.starts_with("no answer");
  Solver solver =
      site.solver({.placement = Placement::isolated, .keep_helper = true, .helper_timeout = waits ? 0.5 : 0});
  const Plan plan = solve(solver);
  INFO(plan.why);
  CHECK((plan.where == Placement::cpu && plan.reason == Reason::gpu_failed));
  CHECK(plan.why.find(why) != std::string::npos);
  CHECK(children().empty());
  site.command.resize(1);
  if (!waits) CHECK(solve(solver).where == Placement::isolated);
}

TEST_CASE("a kept helper that is lost between calls is replaced") {
  Site site;
  Solver solver = site.solver({.placement = Placement::isolated, .keep_helper = true});
  solve(solver);
  REQUIRE(children().size() == 1);
  REQUIRE(kill(children().front(), SIGKILL) == 0);
  CHECK(solve(solver).where == Placement::isolated);
  CHECK(children().size() == 1);
}

TEST_CASE("auto can reach the GPU through the helper alone, whose footprint it counts") {
  Site site;
  Solver solver = site.solver({.isolate = true}), by_name = site.solver({.placement = Placement::isolated});
  const Matrix<float> a = test::matrix_of<float>(test::identity(1024));
  CHECK(solve(solver).reason == Reason::small);
  CHECK(solver.cholesky(a).plan.where == Placement::isolated);

  site.room.free = 500_MiB;
  CHECK(solver.cholesky(a).plan.reason == Reason::no_room);
  CHECK_ERROR(solve(by_name), OutOfMemory, "to load cuSOLVER");
  site.room.cached = 500_MiB;
  CHECK(solver.cholesky(a).plan.where == Placement::isolated);
  CHECK(site.room.cached == 0);

  site.command = {test::program("simulated_helper"), "run", "starve"};
  CHECK(solver.cholesky(a).plan.reason == Reason::gpu_failed);
  CHECK_ERROR(solve(by_name), OutOfMemory, "a simulated lack");
  site.command = {"/no/such/program"};
  CHECK(solver.cholesky(a).plan.reason == Reason::no_gpu);
  CHECK_ERROR(solve(by_name), Unavailable, "can't start /no/such/program");
}

TEST_CASE("a busy helper doesn't outlive a parent that is killed") {
  const test::TemporaryFolder folder;
  internal::ChildProcess parent({test::program("simulated_helper"), "parent", folder.path() / "id"});
  siginfo_t ended{};
  REQUIRE(waitid(P_PID, parent.id(), &ended, WEXITED | WNOWAIT) == 0);
  REQUIRE(parent.stop() == -SIGKILL);
  const std::string helper = "/proc/" + test::read_file(folder.path() / "id");
  for (int wait = 0; wait < 200 && state_of(helper).first; ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(!state_of(helper).first);
}

TEST_CASE("the real helper is found, and says when it has no such GPU") {
  Site site{.command = {internal::module_path(helper_program), "63"}};
  Solver solver = site.solver({.placement = Placement::isolated});
  CHECK_THROWS_AS(solve(solver), Unavailable);
  CHECK(children().empty());
}
