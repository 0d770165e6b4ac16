#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <future>
#include <thread>

#include <trainer/model_file.hpp>

#include "distributed/mpirun.hpp"

using namespace std::chrono_literals;
using test::Outcome;
using test::TemporaryFolder;
using trainer::detail::concat;

namespace {

const std::string train =
    "trainer --device cpu --threads 1 --hidden 8 --batch 50 --dropout 0.2 --optimizer sgd";

int count(const std::string& text, const std::string& part) {
  int found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

int epochs_done(const TemporaryFolder& folder) {
  const std::filesystem::path history = folder.path() / "run/metrics.jsonl";
  return exists(history) ? count(test::read_file(history), "\n") : 0;
}

/// Starts a run with no end in sight, and signals rank 1 once it has done three more epochs.
Outcome signal_a_rank(const TemporaryFolder& folder, int signal) {
  const int before = epochs_done(folder);
  auto job = std::async(std::launch::async, [&] {
    return test::mpirun(2,
                        concat("sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec ", train,
                               " --distributed --epochs 100000 --checkpoint-seconds 0 --out run --resume'"),
                        folder);
  });
  while (epochs_done(folder) < before + 3) {
    if (job.wait_for(1ms) == std::future_status::ready) FAIL(job.get().output);
  }
  REQUIRE(kill(std::stoi(test::read_file(folder.path() / "pid1")), signal) == 0);
  CHECK(job.wait_for(20s) == std::future_status::ready);
  return job.get();
}

/// Of the weights in two runs' model files.
double relative_error(const std::filesystem::path& found, const std::filesystem::path& expected) {
  const auto first = trainer::load_tensors(found / "model.safetensors");
  const auto second = trainer::load_tensors(expected / "model.safetensors");
  double difference = 0;
  double norm = 0;
  for (std::size_t n = 0; n < first.size(); ++n) {
    for (std::size_t i = 0; i < first[n].tensor.size(); ++i) {
      difference += std::pow(first[n].tensor.data()[i] - second[n].tensor.data()[i], 2);
      norm += std::pow(second[n].tensor.data()[i], 2);
    }
  }
  return std::sqrt(difference / norm);
}

}  // namespace

TEST_CASE("A job that loses a rank ends, and resumes on another number of ranks") {
  const TemporaryFolder folder;
  const Outcome killed = signal_a_rank(folder, SIGKILL);
  CHECK(killed.status != 0);
  CHECK(killed.says("signal 9"));
  const Outcome stopped = signal_a_rank(folder, SIGTERM);
  CHECK(stopped.status == 143);
  CHECK(stopped.says("stopped and saved"));

  const int epochs = epochs_done(folder) + 2;
  const std::string whole = concat(train, " --epochs ", epochs);
  const Outcome resumed = test::mpirun(3, whole + " --distributed --out run --resume --json", folder);
  INFO(resumed.output);
  REQUIRE(resumed.status == 0);
  CHECK(count(resumed.output, "resuming after") == 1);
  CHECK(count(resumed.output, "\"metrics\"") == 1);
  CHECK(resumed.says("number of ranks"));
  CHECK(epochs_done(folder) == epochs);

  REQUIRE(test::run(whole + " --out alone", folder).status == 0);
  CHECK(relative_error(folder.path() / "run", folder.path() / "alone") < 1e-5);
}

TEST_CASE("A rank's error ends the job with its message") {
  const TemporaryFolder folder;
  folder.write("file", "");
  const Outcome failed = test::mpirun(2, train + " --distributed --out file/run", folder);  // on rank 0 alone
  CHECK(failed.status == 1);
  CHECK(failed.says("can't make the folder"));
}

TEST_CASE("Ranks with different data are refused") {
  const TemporaryFolder folder;
  folder.write("0.conll", "a\tX\nb\tY\n\n");
  folder.write("1.conll", "a\tX\nb\tY\na\tY\n\n");
  const Outcome job = test::mpirun(
      2, concat("sh -c 'exec ", train, " --distributed --data $OMPI_COMM_WORLD_RANK.conll --split 1,0,0'"),
      folder);
  INFO(job.output);
  CHECK(job.status == 2);
  CHECK(job.says("differ in their training data"));
}

TEST_CASE("Ranks stop early together, and only one makes a run folder") {
  const TemporaryFolder folder;
  const Outcome job = test::mpirun(2, train + " --distributed --epochs 100000 --patience 1 --quiet", folder);
  INFO(job.output);
  CHECK(job.status == 0);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path() / "runs"), {}) == 1);
}
