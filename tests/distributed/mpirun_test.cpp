#include <sys/wait.h>

#include <cstdlib>
#include <iostream>

#include <trainer/detail/concat.hpp>

#include "support/contexts.hpp"

using trainer::detail::concat;

namespace {

struct Outcome {
  int status;
  std::string output;

  bool says(const std::string& part) const { return output.find(part) != std::string::npos; }
};

/// Runs a program from this one's folder under Open MPI, which is kept to shared memory and loopback.
Outcome mpirun(int ranks, const std::string& command) {
  const test::TemporaryFolder folder;
  const std::filesystem::path programs = std::filesystem::canonical("/proc/self/exe").parent_path();
  const std::string log = (folder.path() / "log").string();
  const std::string line = concat(
      "ASAN_OPTIONS=detect_leaks=0 ",  // Open MPI keeps much until the process ends
      "timeout 100 mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 ",
      "--mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca osc sm ",
      "--mca oob_tcp_if_include lo -n ", ranks, " '", programs.string(), "'/", command, " </dev/null >'", log,
      "' 2>&1");
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, test::read_file(log)};
}

Outcome check_job(int ranks, const std::string& command, const std::string& expected_words) {
  Outcome outcome = mpirun(ranks, command);
  INFO(ranks << " ranks of " << command << " said:\n" << outcome.output);
  CHECK(outcome.status == 0);
  CHECK(outcome.says(expected_words));
  return outcome;
}

}  // namespace

TEST_CASE("Two and three ranks match a single process") {
  check_job(2, "rank_program match", "2 ranks sum gradients through MPI");
  check_job(3, "rank_program match", "3 ranks sum gradients through MPI");
}

TEST_CASE("Ranks with different models are refused") { check_job(2, "rank_program differing-ranks", ""); }

TEST_CASE("A host program gives its own communicator") {
  check_job(3, "rank_program own-communicator", "without MPI_THREAD_MULTIPLE");
}

TEST_CASE("On one GPU, two ranks through MPI and one through NCCL match a single process", "[gpu]") {
  if (!test::gpu_context()) return;
  if (std::system("command -v mpirun >/dev/null") != 0) {  // NOLINT(bugprone-command-processor)
    return test::skip("mpirun is not installed");
  }
  std::cout << check_job(2, "rank_program match cuda:0", "through MPI (ranks share a GPU)").output;
  const Outcome single = check_job(1, "rank_program match cuda", "1 rank sums gradients through");
  std::cout << single.output;
  if (single.says("libnccl")) return test::skip("NCCL is not installed");
  CHECK(single.says("through NCCL"));
}
