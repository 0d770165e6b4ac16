// Tells slow waves from fast ones, in noisy sequences of any length.
#include <cmath>
#include <cstdio>

#include <trainer/trainer.hpp>

int main() {
  trainer::InMemoryDataset train, valid;
  trainer::Random random(1);
  for (int i = 0; i < 500; ++i) {
    const int label = i % 2;
    trainer::Tensor wave({20 + i % 21, 1});  // [steps, features]
    double angle = 6 * random.uniform();
    for (float& x : wave.values()) x = std::sin(angle += 0.4 + 0.2 * label) + 0.2 * random.normal();
    (i < 400 ? train : valid).add(wave, label);
  }

  trainer::Model model(trainer::Context{});  // on the GPU if there is one
  model.add<trainer::Lstm>({.input = 1, .hidden = 32, .bidirectional = true});
  model.add<trainer::FinalState>();
  model.add<trainer::Linear>({.input = 64, .output = 2});

  trainer::Trainer training(model, trainer::CrossEntropy{}, trainer::Adam{.rate = 1e-2}, {.clip = 1});
  const double accuracy = training.fit(train, {.epochs = 20, .validation = &valid}).valid["accuracy"];
  std::printf("validation accuracy %.2f\n", accuracy);
  trainer::save(model, "waves.safetensors");
  return accuracy > 0.9 ? 0 : 1;
}
