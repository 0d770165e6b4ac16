// Takes one small training step on the CPU, and prints the process's peak memory.
#include <cstdio>
#include <fstream>
#include <string>

#include <trainer/trainer.hpp>

int main() try {
  trainer::Model model(trainer::Context({.device = "cpu"}));
  model.add<trainer::Lstm>({.input = 16, .hidden = 64, .bidirectional = true});
  model.add<trainer::Linear>({.input = 128, .output = 4});
  trainer::Trainer training(model, trainer::CrossEntropy{}, trainer::Adam{});
  training.step({{trainer::Tensor({32, 16, 16})}, {trainer::Tensor({32, 16}, trainer::DType::int32)}});
  if (!(training.take_progress().gradient_norm > 0)) return 1;

  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  long kib = 0;
  status >> kib;
  std::printf("%ld\n", kib);
  return kib > 0 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
