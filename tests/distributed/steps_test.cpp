#include <cstdlib>
#include <iostream>

#include "distributed/mpirun.hpp"
#include "mocks/mocks.hpp"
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

std::string with_mock_nccl(const std::string& command) {
  return "env " + test::preloading("nccl") + " ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 " +
         command;
}

bool has_gpu_and_mpirun() {
  if (!test::gpu_context()) return false;
  const bool found = std::system("command -v mpirun >/dev/null") == 0;  // NOLINT(bugprone-command-processor)
  if (!found) test::skip("mpirun is not installed");
  return found;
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

TEST_CASE("NCCL starts on all ranks or on none") {
  const auto start = [](const std::string& settings, const std::string& expected_words) {
    return check_job(3, with_mock_nccl(settings + " rank_program start-nccl"), expected_words);
  };
  const Outcome sound = start("", "rank 2: started");
  CHECK((sound.says("NCCL was destroyed") && !sound.says("NCCL was aborted")));

  const std::string elsewhere = "rank 2: NCCL can't start on another rank";
  CHECK(
      check_job(3, with_mock_nccl("rank_program start-nccl lacking"), elsewhere).says("rank 1: can't load"));
  CHECK(start("MOCK_NCCL_FAILS=ncclGetUniqueId", elsewhere).says("rank 0: ncclGetUniqueId failed"));
  for (const std::string call : {"ncclCommInitRank", "ncclAllReduce"}) {
    CHECK_FALSE(start("MOCK_NCCL_FAILS=" + call, call + " failed: planted error").says("NCCL was destroyed"));
    // The other two wait in that call.
    const Outcome one = start("MOCK_NCCL_RANK=1 MOCK_NCCL_FAILS=" + call, elsewhere);
    CHECK(one.says("rank 1: " + call + " failed"));
    CHECK(one.says("NCCL was aborted") == (call == "ncclAllReduce"));
  }
}

TEST_CASE("A GPU whose NCCL can't start trains through MPI", "[gpu]") {
  if (!has_gpu_and_mpirun()) return;
  check_job(1, with_mock_nccl("MOCK_NCCL_FAILS=ncclAllReduce rank_program match cuda"),
            "through MPI (ncclAllReduce failed");
}

TEST_CASE("Ranks that the real NCCL finds on one card agree to do without it", "[gpu]") {
  if (!has_gpu_and_mpirun()) return;
  const Outcome outcome = check_job(2, "env NCCL_SOCKET_IFNAME=lo rank_program start-nccl", "rank 1: ");
  if (outcome.says("libnccl")) return test::skip("NCCL is not installed");
  INFO(outcome.output);
  CHECK(outcome.says("ncclCommInitRank failed"));
}

TEST_CASE("On one GPU, two ranks through MPI and one through NCCL match a single process", "[gpu]") {
  if (!has_gpu_and_mpirun()) return;
  std::cout << check_job(2, "rank_program match cuda:0", "through MPI (ranks share a GPU)").output;
  const Outcome single = check_job(1, "rank_program match cuda", "1 rank sums gradients through");
  std::cout << single.output;
  if (single.says("libnccl")) return test::skip("NCCL is not installed");
  CHECK(single.says("through NCCL"));
}
