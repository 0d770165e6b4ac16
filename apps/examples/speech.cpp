// Transcribes made-up recordings with a strided convolution, a bidirectional LSTM and CTC.
#include <cmath>
#include <cstdio>
#include <vector>

#include <trainer/trainer.hpp>

namespace {

constexpr int bands = 20, phones = 8;

/// Each phone is a peak in the spectrum that lasts from 6 to 13 frames, and then pauses, under much noise.
void add_recording(trainer::InMemoryDataset& data, trainer::Random& random) {
  std::vector<float> frames;
  trainer::Transcript transcript(4 + random.below(5));
  for (std::int32_t& phone : transcript) {
    phone = 1 + static_cast<int>(random.below(phones));
    for (int left = 6 + static_cast<int>(random.below(8)); left > -2; --left) {
      for (int band = 0; band < bands; ++band) {
        const double peak = left > 0 ? 2 * std::exp(-std::pow(band - 2.2 * phone, 2) / 4) : 0;
        frames.push_back(static_cast<float>(peak + 0.5 * random.normal()));
      }
    }
  }
  data.add(trainer::Tensor({std::ssize(frames) / bands, bands}, frames),
           trainer::Tensor({std::ssize(transcript)}, transcript));
}

}  // namespace

int main() try {
  trainer::Random random(1);
  trainer::InMemoryDataset train, test;
  for (int i = 0; i < 1024; ++i) add_recording(train, random);
  for (int i = 0; i < 128; ++i) add_recording(test, random);

  trainer::Model model(trainer::Context{});
  model.add<trainer::Conv1d>({.input = bands, .output = 64, .kernel = 5, .stride = 2, .padding = 2});
  model.add<trainer::Activation>({trainer::Activation::Kind::gelu});
  model.add<trainer::LayerNorm>({.width = 64});
  model.add<trainer::Lstm>({.input = 64, .hidden = 64, .bidirectional = true});
  model.add<trainer::Linear>({.input = 128, .output = 1 + phones});
  trainer::Trainer(model, trainer::CtcLoss{}, trainer::Adam{.rate = 1e-2}, {.clip = 1})
      .fit(train, {.epochs = 4});

  // The convolution has halved the lengths, and predict_all gives them with the scores.
  test.start({.batch_size = 128});
  const trainer::Batch batch = test.batch(0);
  const std::vector<trainer::Transcript> guesses = trainer::ctc_decode(model.predict_all(batch)["output"]);
  std::vector<trainer::Transcript> truths(batch.size());
  const auto labels = batch["target"].values.values<std::int32_t>();
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] > 0) truths[i % truths.size()].push_back(labels[i]);  // the padding is -1
  }
  const double errors = trainer::label_error_rate(truths, guesses);
  std::printf("%.1f%% of the phones of new recordings are wrong\n", 100 * errors);
  return errors < 0.05 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
