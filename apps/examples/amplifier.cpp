// amplifier [DRY.wav WET.wav KNOB]...
//
// Captures a guitar amplifier from recordings of its input and output at settings of a knob from 0 to 1, and
// then plays the last tenth of each, which it has not trained on, in blocks as a plug-in would. Without
// arguments it first records a simulated one.
#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <trainer/trainer.hpp>

namespace {

using Samples = std::vector<float>;
using SoundFile = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

// The first window of a segment only warms the state up.
constexpr int segments = 32, window = 128, windows = 6;

struct Take {
  Samples dry;
  Samples wet;
  float knob;
};

SoundFile open(const std::string& path, int mode, SF_INFO& info) {
  SoundFile file(sf_open(path.c_str(), mode, &info), sf_close);
  if (!file) throw std::runtime_error(path + ": " + sf_strerror(nullptr));
  return file;
}

Take read_take(const std::string& dry, const std::string& wet, float knob) {
  SF_INFO first{}, second{};
  const SoundFile in = open(dry, SFM_READ, first), out = open(wet, SFM_READ, second);
  const sf_count_t count = std::min(first.frames, second.frames);
  Take take{Samples(count), Samples(count), knob};
  if (first.channels != 1 || second.channels != 1 || first.samplerate != second.samplerate ||
      count < 10 * window * windows || sf_read_float(in.get(), take.dry.data(), count) != count ||
      sf_read_float(out.get(), take.wet.data(), count) != count)
    throw std::runtime_error(dry + " and " + wet +
                             " must be whole mono files of one rate, and not very short");
  return take;
}

/// Plucked notes through a gain stage that clips, and a tone filter.
Take record_simulation(float knob, trainer::Random& random) {
  Samples dry, wet;
  for (double tone = 0; dry.size() < 88200;) {
    const double speed = 0.012 + 0.1 * random.uniform(), height = 0.1 + 0.4 * random.uniform();
    for (int t = 0; t < 1500; ++t) {
      dry.push_back(static_cast<float>(height * std::exp(-t / 700.0) *
                                       (std::sin(speed * t) + 0.4 * std::sin(3 * speed * t))));
      tone += 0.3 * (0.6 * std::tanh((2 + 10 * knob) * dry.back()) - tone);
      wet.push_back(static_cast<float>(tone));
    }
  }
  for (const auto& [path, samples] : {std::pair("simulated-dry.wav", &dry), {"simulated-wet.wav", &wet}}) {
    SF_INFO info{.samplerate = 44100, .channels = 1, .format = SF_FORMAT_WAV | SF_FORMAT_PCM_24};
    if (sf_write_float(open(path, SFM_WRITE, info).get(), samples->data(), std::ssize(*samples)) !=
        std::ssize(*samples))
      throw std::runtime_error(std::string("can't write ") + path);
  }
  return read_take("simulated-dry.wav", "simulated-wet.wav", knob);
}

void train(const trainer::Model& model, const std::vector<Take>& takes, trainer::Random& random) {
  constexpr int rounds = 150;
  trainer::Trainer training(model, trainer::ErrorToSignal{}, trainer::Adam{}, {.clip = 1});
  const trainer::Tensor dry({windows * window, segments, 1}), wet(dry.shape()), knobs({segments, 1});
  for (int round = 0; round < rounds; ++round) {
    for (int b = 0; b < segments; ++b) {
      const Take& take = takes[random.below(takes.size())];
      const std::size_t first = random.below(take.dry.size() * 9 / 10 - windows * window);
      for (int t = 0; t < windows * window; ++t) {
        dry.data()[t * segments + b] = take.dry[first + t];
        wet.data()[t * segments + b] = take.wet[first + t];
      }
      knobs.data()[b] = take.knob;
    }
    training.set_rate(0.02 * (rounds - round) / rounds);
    model.reset_carried_states();
    for (int first = 0; first < windows * window; first += window) {
      trainer::Batch batch({dry.slice(first, window)}, {wet.slice(first, window)});
      batch.set("knob", {knobs});
      first == 0 ? model.warm_up(batch) : training.step(batch);
    }
  }
}

/// The error-to-signal ratio of the end of a take.
double play(const trainer::StreamingModel& weights, const Take& take) {
  constexpr int block = 64;
  trainer::StreamingPredictor predictor(weights);
  double error = 0, signal = 0;
  for (std::size_t first = take.dry.size() * 9 / 10; first + block <= take.dry.size(); first += block) {
    float in[2 * block], out[block];
    for (int t = 0; t < block; ++t) in[2 * t] = take.dry[first + t], in[2 * t + 1] = take.knob;
    predictor.run(in, out);
    for (int t = 0; t < block; ++t)
      error += std::pow(out[t] - take.wet[first + t], 2), signal += std::pow(take.wet[first + t], 2);
  }
  return error / signal;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc % 3 != 1) throw std::runtime_error("usage: amplifier [DRY.wav WET.wav KNOB]...");
  trainer::Random random(1);
  std::vector<Take> takes;
  for (int i = 1; i < argc; i += 3) takes.push_back(read_take(argv[i], argv[i + 1], std::stof(argv[i + 2])));
  if (takes.empty())
    takes = {record_simulation(0, random), record_simulation(0.5F, random), record_simulation(1, random)};

  trainer::Model model(trainer::Context{});
  auto& change = model.add<trainer::Residual>();  // learns what the amplifier adds to its input
  auto& inputs = change.add<trainer::Concat>();
  inputs.branch();
  trainer::Sequential& knob = inputs.branch();
  knob.add<trainer::Input>({"knob"});
  knob.add<trainer::Repeat>({});
  change.add<trainer::Lstm>({.input = 2, .hidden = 16, .carried_sequences = segments});
  change.add<trainer::Linear>({.input = 16, .output = 1});
  train(model, takes, random);

  const trainer::StreamingModel weights(model, {.fields = {{"input", 1}, {"knob", 1}}});
  bool faithful = true;
  for (const Take& take : takes) {
    const double ratio = play(weights, take);
    std::printf("knob %.2f: error-to-signal ratio %.4f\n", take.knob, ratio);
    faithful = faithful && ratio < 0.02;
  }
  return faithful ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
