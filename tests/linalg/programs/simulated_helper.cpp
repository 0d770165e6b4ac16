// The helper program on a simulated card: simulated_helper [STEP FAULT], where the fault comes before that
// step. `simulated_helper parent FILE` starts a helper that hangs, writes its id to the file, and is killed.
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "../simulated_gpu.hpp"
#include "internal/child_process.hpp"
#include "internal/helper.hpp"

namespace {

void misbehave(std::string_view fault) {
  if (fault == "die") std::raise(SIGKILL);
  if (fault == "exit") _exit(7);
  if (fault == "freeze") std::raise(SIGSTOP);
  if (fault == "babble" && write(3, "?", 1) != 1) _exit(1);
  if (fault == "fail") throw trainer::DeviceError("a simulated fault");
  if (fault == "starve") throw trainer::OutOfMemory("a simulated lack of memory");
  for (;;) pause();
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a crash fails the test
  const std::vector<std::string> arguments(argv, argv + argc);
  if (argc == 3 && arguments[1] == "parent") {
    const trainer::internal::ChildProcess child({arguments[0], "orphan"});
    char ready = 0;
    child.receive(&ready, 1, 10);
    std::ofstream(arguments[2]) << child.id();
    // This copy keeps the helper's socket open for a while after the parent is gone.
    if (fork() == 0) _exit(static_cast<int>(sleep(3)));
    misbehave("die");
  }
  if (argc == 2) {
    const trainer::internal::ParentProcess parent;
    parent.send("!", 1);
    misbehave("hang");
  }
  test::SimulatedCard card;
  card.before = [&](std::string_view step) {
    if (argc == 3 && step == arguments[1]) misbehave(arguments[2]);
  };
  test::SimulatedGpu gpu(card);
  trainer::linalg::serve_parent(gpu);
}
