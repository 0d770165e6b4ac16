#include <algorithm>
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "program.hpp"
#include "support/contexts.hpp"

namespace fs = std::filesystem;
using test::Outcome;
using test::Program;

namespace {

constexpr int epochs = 30;
const std::string cpu = " --device cpu --threads 1";
const std::string common =
    " --data a.conll --layers 2 --hidden 8 --embedding 4 --batch 4 --dropout 0.2 --quiet --epochs " +
    std::to_string(epochs);
const std::string tagger = "--spelling 3 --schedule cosine --warmup 1" + common;

int epochs_done(const Program& trainer) {
  if (!fs::exists(trainer.path() / "broken/metrics.jsonl")) return 0;
  const std::string history = trainer.read("broken/metrics.jsonl");
  return static_cast<int>(std::count(history.begin(), history.end(), '\n'));
}

/// Resumes the run, and sends the signal up to a few milliseconds after an epoch has ended.
Outcome interrupt(const Program& trainer, const std::string& command, int signal, std::mt19937& random) {
  const int before = epochs_done(trainer);
  const pid_t process = trainer.start(command + " --out broken --resume");
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (epochs_done(trainer) <= std::min(before, epochs - 1) && std::chrono::steady_clock::now() < limit) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
  kill(process, signal);
  return trainer.wait(process);
}

void check_ends_as_unbroken(const Program& trainer, const std::string& command) {
  trainer.must(command + " --out broken --resume");
  trainer.must(command + " --out unbroken");
  CHECK(trainer.read("broken/model.safetensors") == trainer.read("unbroken/model.safetensors"));
  CHECK(epochs_done(trainer) == epochs);
}

void check_kills(const std::string& command, int kills) {
  CAPTURE(command);
  const Program trainer;
  trainer.write("a.conll", test::entity_text(20, 1));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int killed = 0;
  for (int round = 0; round < kills; ++round) {
    // Saving after every step puts most kills within a write.
    killed +=
        interrupt(trainer, command + " --checkpoint-seconds 0", SIGKILL, random).status == -SIGKILL ? 1 : 0;
  }
  CHECK(killed > 0);
  check_ends_as_unbroken(trainer, command);
}

}  // namespace

TEST_CASE("a run that is killed again and again ends as an unbroken one") {
  check_kills(tagger + " --projection 4 --init orthogonal --class-weights balanced" + cpu, 5);
  check_kills(tagger + " --model bigru --weight-dropout 0.2 --dropout-mask sequence" + cpu, 3);
  check_kills(tagger + " --crf" + cpu, 2);
  check_kills("--task ctc --split 40,8,0 --hidden 8 --quiet --epochs " + std::to_string(epochs) + cpu, 2);
  check_kills("--task lm --window 20 --schedule plateau --optimizer sgd" + common + cpu, 3);
}

TEST_CASE("a run that is killed ends as an unbroken one on the GPU", "[gpu]") {
  if (!test::gpu_context()) return;
  check_kills(tagger + " --model bigru --weight-dropout 0.2 --dropout-mask sequence --crf --device cuda", 1);
  check_kills(
      "--task ctc --split 40,8,0 --projection 8 --quiet --device cuda --epochs " + std::to_string(epochs), 1);
}

TEST_CASE("a signal saves and exits") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(60, 1));
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  CHECK(interrupt(trainer, tagger + cpu, SIGINT, random).status == 130);
  const Outcome stopped = interrupt(trainer, tagger + cpu + " --json", SIGTERM, random);
  CHECK(stopped.status == 143);
  CHECK(stopped.json()["stopped"].as<bool>());
  trainer.must("eval broken --data a.conll" + cpu);
  check_ends_as_unbroken(trainer, tagger + cpu);
}

TEST_CASE("a write that fails keeps the last checkpoint") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(60, 1));
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  interrupt(trainer, tagger + cpu, SIGTERM, random);
  const std::string checkpoint = trainer.read("broken/checkpoint.safetensors");
  const std::string resume = tagger + cpu + " --out broken --resume --checkpoint-seconds 0";
  for (std::size_t blocks = 1; blocks * 1024 < checkpoint.size(); blocks *= 3) {
    const Outcome full = trainer(resume, "ulimit -f " + std::to_string(blocks) + ';');
    CHECK(full.status == 1);
    CHECK(full.err.find("make room") != std::string::npos);
    CHECK(trainer.read("broken/checkpoint.safetensors") == checkpoint);
    CHECK(!fs::exists(trainer.path() / "broken/.checkpoint.safetensors.libtrainer-tmp"));
  }
  check_ends_as_unbroken(trainer, tagger + cpu);
}

TEST_CASE("resuming finds the latest run, and refuses other data or another model") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(20, 1));
  const std::string command = "--spelling 0 --schedule constant" + common + cpu;
  trainer.must(command + " --epochs 1");
  trainer.must(command + " --epochs 2");
  CHECK(trainer.must(command + " --epochs 3 --resume --json").json()["out"].as<std::string>() ==
        "runs/002-tag");
  CHECK(trainer(command + " --out runs/002-tag").status == 2);
  CHECK(trainer(command + " --resume --hidden 9").status == 2);
  trainer.write("a.conll", test::entity_text(20, 2));
  const Outcome refused = trainer(command + " --resume");
  CHECK(refused.status == 2);
  CHECK(refused.err.find("training data") != std::string::npos);
}

TEST_CASE("files of format version 1 still predict and resume") {
  const Program trainer;
  fs::copy(fs::path(TEST_FILES) / "format-1", trainer.path());
  CHECK(trainer.must("predict . --data names.conll" + cpu).out == trainer.read("names.conll"));
  const Outcome resumed = trainer.must("--config settings.toml --out . --resume --epochs 41 --json" + cpu);
  CHECK(resumed.err.find("resuming after 40 epochs") != std::string::npos);
  CHECK(resumed.json()["metrics"]["train"]["accuracy"].as<double>() == 1);
}
