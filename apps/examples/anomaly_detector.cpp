// Watches a sensor, and flags readings that are far from what an LSTM expected. A background thread keeps
// learning from the latest readings and hands over fresh weights, so the detector follows the machine when
// its rhythm changes. The watching thread never waits for training.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include <trainer/trainer.hpp>

namespace {

constexpr int steps = 32, sequences = 16;

/// The latest readings, passed from the watching thread to the learning one.
class Recent {
 public:
  static constexpr std::size_t capacity = 512;

  void add(float reading) {
    ring_[count_++ % capacity] = reading;
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && count_ >= capacity) {
      std::rotate_copy(ring_.begin(), ring_.begin() + count_ % capacity, ring_.end(), in_order_.begin());
    }
  }
  std::vector<float> copy() {
    const std::lock_guard lock(mutex_);
    return in_order_;
  }

 private:
  std::vector<float> ring_ = std::vector<float>(capacity), in_order_ = ring_;
  std::size_t count_ = 0;
  std::mutex mutex_;
};

/// Random stretches of the readings, each with the reading that followed as its target.
trainer::Batch stretches(const std::vector<float>& readings, trainer::Random& random) {
  const trainer::Tensor input({steps, sequences, 1}), next({steps, sequences, 1});
  for (int b = 0; b < sequences; ++b) {
    const std::size_t start = random.below(readings.size() - steps);
    for (int t = 0; t < steps; ++t) {
      input.data()[t * sequences + b] = readings[start + t];
      next.data()[t * sequences + b] = readings[start + t + 1];
    }
  }
  return {{input}, {next}};
}

}  // namespace

int main() try {
  trainer::Model model(trainer::Context({.device = "cpu", .threads = 1}));
  model.add<trainer::Lstm>({.input = 1, .hidden = 24});
  model.add<trainer::Linear>({.input = 24, .output = 1});
  const trainer::StreamingModel weights(model);
  trainer::StreamingPredictor predictor(weights);

  // From here on, the model and its context belong to the learning thread.
  Recent recent;
  std::atomic<bool> done = false;
  std::atomic<int> updates = 0;
  auto learner = std::async(std::launch::async, [&] {
    trainer::Trainer training(model, trainer::MeanSquaredError{}, trainer::Adam{.rate = 1e-2}, {.clip = 1});
    for (trainer::Random random(1); !done; ++updates) {
      training.step(stretches(recent.copy(), random));
      weights.update(model);
    }
  });

  // A real sensor sets the pace. This one lets an update pass for every four readings, on any machine.
  const auto wait_for_reading = [&](int time) {
    while (updates < time / 4 &&
           learner.wait_for(std::chrono::microseconds(100)) != std::future_status::ready) {
    }
  };

  constexpr int change = 3000, settled = 2000, spike_every = 250, echo = 20;
  trainer::Random noise(2);
  float expected = 0, usual_error = 1;
  int spikes = 0, caught = 0, false_alarms = 0;
  double angle = 0;
  for (int time = 0; time < 2 * change; ++time) {
    wait_for_reading(time);
    angle += time < change ? 0.2 : 0.5;
    const bool scored = time % change >= settled, spike = scored && time % spike_every == 0;
    const auto reading = static_cast<float>(std::sin(angle) + 0.02 * noise.normal() + (spike ? 0.6 : 0));

    const float error = std::abs(reading - expected);
    const bool alarm = error > 8 * usual_error;
    usual_error += 0.01F * (error - usual_error);
    predictor.run({&reading, 1}, {&expected, 1});
    recent.add(reading);

    spikes += spike;
    caught += spike && alarm;
    false_alarms += scored && alarm && time % spike_every > echo;
  }
  done = true;
  learner.get();

  std::printf("caught %d of %d spikes, before and after the rhythm changed, with %d false alarms\n", caught,
              spikes, false_alarms);
  return caught == spikes && false_alarms <= 2 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
