#include <cstdlib>
#include <iostream>

#include "distributed/mpirun.hpp"
#include "support/contexts.hpp"

using test::Outcome;

namespace {

Outcome check_job(int ranks, const std::string& command, const std::string& expected_words) {
  Outcome outcome = test::mpirun(ranks, command, test::TemporaryFolder());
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

TEST_CASE("A group may end on another thread than it began on") {
  check_job(2, "rank_program passing-thread", "");
}

TEST_CASE("The launcher of another MPI is refused") {
  const Outcome outcome =
      test::mpirun(1, "env -u OMPI_COMM_WORLD_SIZE PMI_SIZE=4 rank_program match", test::TemporaryFolder());
  INFO(outcome.output);
  CHECK((outcome.status != 0 && outcome.says("the launcher started 4 processes")));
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
