#define CATCH_CONFIG_RUNNER
#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include "support/test.hpp"

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using ListenerBase = Catch::EventListenerBase;
#else
using ListenerBase = Catch::TestEventListenerBase;
#endif

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <utility>
#include <vector>

namespace {

std::string skip_reason;           // of the case under way
std::vector<std::string> skipped;  // each with its reason
std::vector<std::string> idle;     // cases that neither checked anything nor said why not
bool ran_none = false;             // as opposed to listing them
int passed = 0;                    // not counting those that were skipped, whatever they checked before that

struct AssertionCounter : ListenerBase {
  using ListenerBase::ListenerBase;
  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    const std::string name = currentTestCaseInfo->name;
    if (!skip_reason.empty()) {
      skipped.push_back(name + ": " + std::exchange(skip_reason, {}));
    } else if (stats.totals.assertions.total() == 0) {
      idle.push_back(name);
    } else if (stats.totals.assertions.failed == 0) {
      ++passed;
    }
    ListenerBase::testCaseEnded(stats);
  }
  void testRunEnded(const Catch::TestRunStats& stats) override {
    ran_none = stats.totals.testCases.total() == 0;
    ListenerBase::testRunEnded(stats);
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(AssertionCounter)

namespace test {

void skip(const std::string& reason) { skip_reason = reason; }

void skip_without_gpu(const std::string& reason) {
  const char* required = std::getenv("TRAINER_REQUIRE_GPU");
  if (required != nullptr && std::string(required) == "1") FAIL("a GPU is required: " << reason);
  skip(reason);
}

std::filesystem::path data_folder() {
  if (const char* folder = std::getenv("TRAINER_DATA"); folder != nullptr && *folder != 0) return folder;
  skip("TRAINER_DATA is not set");
  return {};
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "trainer-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("can't make " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name, const std::string& contents) const {
  std::ofstream file(path_ / name, std::ios::binary);
  if (!(file << contents << std::flush)) throw std::runtime_error("can't write " + name);
  return path_ / name;
}

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("can't read " + path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

}  // namespace test

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a crash is a fair report here
  constexpr int ctest_skipped = 77;
  const int failures = Catch::Session().run(argc, argv);
  // Catch2 has counted all of these as passed.
  for (const std::string& line : skipped) std::cout << "skipped, not passed: " << line << '\n';
  for (const std::string& name : idle) std::cout << "FAILED, since it checks nothing: " << name << '\n';
  if (!skipped.empty()) std::cout << passed << " passed, and " << skipped.size() << " were skipped\n";
  if (failures != 0 || !idle.empty() || ran_none) return 1;
  return !skipped.empty() && passed == 0 ? ctest_skipped : 0;
}
