#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>

#include "program.hpp"

namespace test {

trainer::detail::Json Outcome::json() const { return trainer::detail::Json::parse(out); }

pid_t Program::start(const std::string& arguments, const std::string& before) const {
  const auto program = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "trainer";
  std::string line = "cd '" + path().string() + "' && exec >out.txt 2>err.txt; " + before + " exec '" +
                     program.string() + "' " + arguments;
  char shell[] = "/bin/sh";
  char flag[] = "-c";
  char* words[] = {shell, flag, line.data(), nullptr};
  pid_t process = 0;
  REQUIRE(posix_spawn(&process, shell, nullptr, nullptr, words, environ) == 0);
  return process;
}

Outcome Program::wait(pid_t process) const {
  int status = 0;
  REQUIRE(waitpid(process, &status, 0) == process);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read("out.txt"), read("err.txt")};
}

Outcome Program::must(const std::string& arguments) const {
  Outcome outcome = (*this)(arguments);
  INFO(arguments << '\n' << outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome;
}

std::string entity_text(int sentences, unsigned seed) {
  std::mt19937 random(seed);
  std::string text;
  for (int sentence = 0; sentence < sentences; ++sentence) {
    bool in_name = false;
    for (unsigned words = 3 + random() % 6; words > 0; --words) {
      const bool name = random() % 3 == 0;
      text += (name ? "ABC" : "abc")[random() % 3];
      for (unsigned letters = 1 + random() % 3; letters > 0; --letters) text += "defghijk"[random() % 8];
      text += !name ? "\tO\n" : in_name ? "\tI-name\n" : "\tB-name\n";
      in_name = name;
    }
    text += '\n';
  }
  return text;
}

}  // namespace test
