#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include <trainer/detail/concat.hpp>

#include "support/test.hpp"

namespace test {

struct Outcome {
  int status;
  std::string output;  ///< Both streams, of all ranks.

  bool says(const std::string& part) const { return output.find(part) != std::string::npos; }
};

/// Runs a shell command in a folder, with this build's programs on its path. It is ended after 100 s.
inline Outcome run(const std::string& command, const TemporaryFolder& folder) {
  const std::filesystem::path programs = std::filesystem::canonical("/proc/self/exe").parent_path();
  const std::string line =
      trainer::detail::concat("cd '", folder.path().string(), "' && PATH='", programs.string(),
                              "':$PATH timeout 100 ", command, " </dev/null >log 2>&1");
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder.path() / "log")};
}

/// The same under Open MPI, which is kept to shared memory and loopback, and which leaks until its end.
inline Outcome mpirun(int ranks, const std::string& command, const TemporaryFolder& folder) {
  return run(
      trainer::detail::concat(
          "mpirun --allow-run-as-root --oversubscribe --bind-to none -x ASAN_OPTIONS=detect_leaks=0 ",
          "--mca mpi_yield_when_idle 1 --mca pml ob1 --mca osc sm --mca btl self,vader ",
          "--mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo -n ", ranks, ' ', command),
      folder);
}

}  // namespace test
