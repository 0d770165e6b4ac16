// Estimates the temperature of a motor's winding, which has no sensor in the field, from its current and the
// speed of its fan. docs/tutorial.md goes through it: data, training, saving, loading and a control loop.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

#include <trainer/trainer.hpp>

namespace {

enum Column { current, fan, temperature, columns };  // amperes, turns a minute, degrees Celsius
using Reading = std::array<float, columns>;
using Run = std::vector<Reading>;  // a reading a minute, from a cold start

/// Stands in for the logs of a test bench: the winding slowly follows the heat that load and cooling leave.
std::vector<Run> record(int count, trainer::Random& random) {
  std::vector<Run> runs(count);
  for (Run& run : runs) {
    double amperes = 0, turns = 0, degrees = 20;
    for (std::size_t minute = 0, end = 60 + random.below(40); minute < end; ++minute) {
      if (minute == 0 || random.below(15) == 0) amperes = 40 * random.uniform();
      if (minute == 0 || random.below(25) == 0) turns = 500 + 2500 * random.uniform();
      degrees += (20 + 200 * amperes * amperes / (2000 + turns) - degrees) / 12;
      run.push_back({static_cast<float>(amperes + 0.3 * random.normal()), static_cast<float>(turns),
                     static_cast<float>(degrees + 0.2 * random.normal())});
    }
  }
  return runs;
}

struct Scale {
  float mean = 0, deviation = 1;

  float apply(float value) const { return (value - mean) / deviation; }
  float undo(float value) const { return value * deviation + mean; }
};
using Scales = std::array<Scale, columns>;

Scales measure(const std::vector<Run>& runs) {
  Scales scales;
  for (int column = 0; column < columns; ++column) {
    double count = 0, sum = 0, squares = 0;
    for (const Run& run : runs) {
      for (const Reading& reading : run) {
        const double value = reading[column];
        count += 1;
        sum += value;
        squares += value * value;
      }
    }
    const double mean = sum / count;
    scales[column] = {static_cast<float>(mean), static_cast<float>(std::sqrt(squares / count - mean * mean))};
  }
  return scales;
}

std::string to_text(const Scales& scales) {
  std::ostringstream text;
  for (const Scale& scale : scales)
    text << std::setprecision(9) << scale.mean << ' ' << scale.deviation << ' ';
  return text.str();
}

Scales from_text(const std::string& stored) {
  Scales scales;
  std::istringstream text(stored);
  for (Scale& scale : scales) text >> scale.mean >> scale.deviation;
  return scales;
}

trainer::InMemoryDataset to_dataset(const std::vector<Run>& runs, const Scales& scales) {
  trainer::InMemoryDataset dataset;
  for (const Run& run : runs) {
    std::vector<float> input, target;
    for (const Reading& reading : run) {
      input.push_back(scales[current].apply(reading[current]));
      input.push_back(scales[fan].apply(reading[fan]));
      target.push_back(scales[temperature].apply(reading[temperature]));
    }
    const auto steps = static_cast<int>(run.size());
    dataset.add(trainer::Tensor({steps, 2}, input), trainer::Tensor({steps, 1}, target));
  }
  return dataset;
}

void report(const trainer::FitStatus& status) {
  if (status.epoch % 10 != 0) return;
  std::printf("epoch %d: training loss %.4f, validation loss %.4f\n", status.epoch, status.train["loss"],
              status.valid["loss"]);
}

void train(const std::vector<Run>& training_runs, const std::vector<Run>& validation_runs,
           const std::filesystem::path& file) {
  const Scales scales = measure(training_runs);
  trainer::InMemoryDataset data = to_dataset(training_runs, scales);
  trainer::InMemoryDataset validation = to_dataset(validation_runs, scales);

  trainer::Model model(trainer::Context{}, {.seed = 1});
  model.add<trainer::Lstm>({.input = 2, .hidden = 32});
  model.add<trainer::Linear>({.input = 32, .output = 1});

  trainer::Trainer training(model, trainer::MeanSquaredError{}, trainer::Adam{.rate = 1e-2}, {.clip = 1});
  training.fit(data, {.epochs = 30,
                      .batch_size = 16,
                      .schedule = {.kind = trainer::Schedule::Kind::cosine},
                      .validation = &validation,
                      .on_epoch = report});

  trainer::save(model, file, {{"scales", to_text(scales)}});
}

/// What the motor's controller holds. It needs the file, and nothing else of the training.
class Thermometer {
 public:
  explicit Thermometer(const std::filesystem::path& file)
      : scales_(from_text(trainer::load_metadata(file).at("scales"))),
        predictor_(trainer::StreamingModel(trainer::load(trainer::Context({.device = "cpu"}), file))) {}

  void cold_start() { predictor_.reset(); }

  float next_minute(float amperes, float turns) {
    const std::array input{scales_[current].apply(amperes), scales_[fan].apply(turns)};
    std::array<float, 1> output{};
    predictor_.run(input, output);
    return scales_[temperature].undo(output[0]);
  }

 private:
  Scales scales_;
  trainer::StreamingPredictor predictor_;
};

}  // namespace

int main() try {
  trainer::Random random(1);
  const std::vector<Run> training_runs = record(160, random);
  const std::vector<Run> validation_runs = record(20, random);
  const std::vector<Run> test_runs = record(20, random);
  train(training_runs, validation_runs, "motor.safetensors");

  Thermometer thermometer("motor.safetensors");
  const float usual = measure(training_runs)[temperature].mean;
  double minutes = 0, error = 0, baseline = 0;
  for (const Run& run : test_runs) {
    thermometer.cold_start();
    for (const Reading& reading : run) {
      minutes += 1;
      error += std::abs(thermometer.next_minute(reading[current], reading[fan]) - reading[temperature]);
      baseline += std::abs(usual - reading[temperature]);
    }
  }
  std::printf("mean error on unseen runs: %.1f degrees; always guessing the mean: %.1f\n", error / minutes,
              baseline / minutes);
  return error < 0.1 * baseline ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
