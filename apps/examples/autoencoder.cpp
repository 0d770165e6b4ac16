// Squeezes waves of different lengths into four numbers each, and draws them again from those.
#include <cmath>
#include <cstdio>

#include <trainer/trainer.hpp>

namespace {

trainer::InMemoryDataset waves(int count, std::uint64_t seed) {
  trainer::Random random(seed);
  trainer::InMemoryDataset data;
  for (int i = 0; i < count; ++i) {
    const trainer::Tensor wave({16 + static_cast<int>(random.below(17)), 1});
    const double height = 0.5 + random.uniform(), speed = 0.2 + 0.2 * random.uniform();
    double phase = 6.28 * random.uniform();
    for (float& value : wave.values()) value = static_cast<float>(height * std::sin(phase += speed));
    data.add(wave, wave);
  }
  return data;
}

}  // namespace

int main() try {
  trainer::Model model(trainer::Context{});
  model.add<trainer::Reverse>();  // so that the encoder ends where the decoder starts
  model.add<trainer::Lstm>({.input = 1, .hidden = 32});
  model.add<trainer::FinalState>();
  model.add<trainer::Linear>({.input = 32, .output = 4});
  model.add<trainer::Output>({"code"});
  model.add<trainer::Repeat>({.field = "input"});
  model.add<trainer::Lstm>({.input = 4, .hidden = 32});
  model.add<trainer::Linear>({.input = 32, .output = 1});

  trainer::InMemoryDataset train = waves(1024, 1), test = waves(256, 2);
  trainer::Trainer training(model, trainer::MeanSquaredError{}, trainer::Adam{.rate = 1e-2}, {.clip = 1});
  training.fit(train, {.epochs = 30, .schedule = {trainer::Schedule::Kind::cosine}});

  test.start({.batch_size = 256});
  const trainer::Batch batch = test.batch(0);
  const double error = training.evaluate(batch).totals.mean_loss();
  const trainer::Tensor codes = model.predict_all(batch)["code"].values;
  std::printf("codes of shape %s give new waves back with a squared error of %.4f; zeros would have 0.54\n",
              codes.shape().to_string().c_str(), error);
  return error < 0.03 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
