// The models and unfinished runs that releases have stored behave as they did then.
#include <cmath>

#include "program.hpp"

namespace fs = std::filesystem;
using trainer::detail::Json;

namespace {

/// `got` may have more keys than `wanted`. Numbers may differ as they do between instruction sets.
void check_holds(const Json& got, const Json& wanted, double tolerance) {
  const std::string text = wanted.dump();
  if (text.starts_with('{')) {
    for (const std::string& key : wanted.keys()) {
      CAPTURE(key);
      check_holds(got[key], wanted[key], tolerance);
    }
  } else if (text.starts_with('[')) {
    REQUIRE(got.items().size() == wanted.items().size());
    for (std::size_t i = 0; i < wanted.items().size(); ++i) {
      check_holds(got.items()[i], wanted.items()[i], tolerance);
    }
  } else if (wanted.is_text() || wanted.is_null()) {
    CHECK(got.dump() == text);
  } else {
    const auto number = wanted.as<double>();
    CHECK(std::abs(got.as<double>() - number) <= tolerance * (1 + std::abs(number)));
  }
}

std::string data_file(const fs::path& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().stem() == "data") return entry.path().filename();
  }
  throw std::runtime_error("no data in " + folder.string());
}

}  // namespace

TEST_CASE("every task's files of release 0.1 predict, score and resume as they did") {
  const std::string task = GENERATE("tag", "tag-crf", "classify", "classify-text", "forecast", "regress",
                                    "regress-sequence", "lm", "ctc");
  CAPTURE(task);
  const test::Program trainer;
  fs::copy(fs::path(TEST_FILES) / "release-0.1" / task, trainer.path());
  const Json expected = Json::parse(trainer.read("expected.json"));
  const std::string data = " --data " + data_file(trainer.path());
  const auto answer = [&](const std::string& command) {
    return trainer.must(command + " --json --device cpu --threads 1").json();
  };

  check_holds(answer(task == "lm" ? "generate . --prompt 'the ' --length 60 --seed 1" : "predict ." + data),
              expected["output"], 1e-5);
  check_holds(answer("eval ." + data)["metrics"], expected["metrics"], 1e-5);
  check_holds(answer("--config settings.toml --out . --resume")["metrics"], expected["resumed"], 1e-4);
}

TEST_CASE("the tasks' models of format version 2 predict and score as they did") {
  const std::string task = GENERATE("forecast", "classify-steps", "classify-convolutions", "tag-iob1");
  CAPTURE(task);
  const test::Program trainer;
  fs::copy(fs::path(TEST_FILES) / "format-2" / task, trainer.path());
  const Json expected = Json::parse(trainer.read("expected.json"));
  const std::string rest = " . --data " + data_file(trainer.path()) + " --json --device cpu --threads 1";
  check_holds(trainer.must("predict" + rest).json(), expected["output"], 1e-5);
  check_holds(trainer.must("eval" + rest).json()["metrics"], expected["metrics"], 1e-5);
}
