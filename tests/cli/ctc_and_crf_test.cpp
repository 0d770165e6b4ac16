#include <sstream>

#include <trainer/detail/concat.hpp>
#include <trainer/model_file.hpp>

#include "program.hpp"

using test::Outcome;
using test::Program;
using trainer::detail::concat;

namespace {

const std::string cpu = " --device cpu --threads 1";

double test_metric(const Outcome& outcome, const char* name) {
  return outcome.json()["metrics"]["test"][name].as<double>();
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("a BiLSTM with CTC learns the generated task in flat memory") {
  const Outcome run = Program().must("--task ctc --json" + cpu);
  CHECK(test_metric(run, "error_rate") < 0.02);
  CHECK(test_metric(run, "naive_error_rate") > 0.5);
  CHECK(run.json()["memory"]["driver_allocations_after_warmup"].as<double>() == 0);
}

TEST_CASE("CTC trains on an archive, and its saved model transcribes") {
  const Program trainer;
  std::filesystem::copy(std::filesystem::path(TEST_FILES) / "arrays/transcribed.npz",
                        trainer.path() / "a.npz");
  const Outcome run = trainer.must(
      "--data a.npz --valid a.npz --test a.npz --hidden 16 --lr 0.03 --epochs 150 --out run --json" + cpu);
  CHECK(has(run.err, "1 sequences have too few steps"));
  // The last sequence has 2 steps for 3 characters.
  const std::string expected = "sequence,transcript\n1,ab\n2,ba\n3,aaø\n4,\n5,øb\n6,";
  for (const std::string beam : {"", " --beam 4"}) {
    CHECK(trainer.must(concat("predict run --data a.npz", beam, cpu)).out.substr(0, expected.size()) ==
          expected);
  }
  CHECK(test_metric(trainer.must("eval run --data a.npz --json" + cpu), "error_rate") ==
        test_metric(run, "error_rate"));
  CHECK(trainer("eval run --data a.npz --beam 0" + cpu).status == 2);
  CHECK(trainer("--data a.npz --crf" + cpu).status == 2);
}

TEST_CASE("a tagger with a CRF gives valid BIO even untrained, and learns") {
  const Program trainer;
  trainer.write("a.conll", test::entity_text(100, 1));
  trainer.write("b.conll", test::entity_text(30, 2));
  const std::string small =
      "--data a.conll --test b.conll --layers 1 --hidden 16 --embedding 4 --spelling 8 --batch 8" + cpu;
  const auto invalid_tags = [&](const std::string& flags) {
    int count = 0;
    for (int seed = 1; seed <= 4; ++seed) {
      const std::string folder = concat("untrained", seed, flags);
      trainer.must(concat(small, " --epochs 1 --lr 1e-9 --seed ", seed, " --out ", folder, ' ', flags));
      std::istringstream lines(trainer.must(concat("predict ", folder, " --data b.conll", cpu)).out);
      for (std::string line, previous; std::getline(lines, line); previous = line) {
        count += line.ends_with("I-name") && !previous.ends_with("-name") ? 1 : 0;
      }
    }
    return count;
  };
  CHECK(invalid_tags("") > 0);
  CHECK(invalid_tags("--crf") == 0);

  const Outcome run = trainer.must(small + " --crf --epochs 15 --lr 0.02 --out run --json");
  CHECK(test_metric(run, "f1") > 0.95);
  CHECK(test_metric(trainer.must("eval run --data b.conll --json" + cpu), "f1") == test_metric(run, "f1"));
  const trainer::Model loaded =
      trainer::load(trainer::Context({.device = "cpu"}), (trainer.path() / "run/model.safetensors").string());
  CHECK(loaded.parameters().back().name == "head_crf.end");
  CHECK(trainer(small + " --crf --class-weights balanced").status == 2);
}
