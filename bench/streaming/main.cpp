// Times streaming inference of one 32-unit LSTM on one feature. onnx_runtime.py does the same work.
// Then times the models that audio plug-ins use: a stack and a Linear, added to their input.
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/streaming.hpp>

#include "../timing.hpp"

namespace {

constexpr int hidden = 32;

double median_ns_per_sample(const trainer::StreamingModel& weights, int streams, int steps, int samples) {
  trainer::StreamingPredictor predictor(weights, streams);
  std::vector<float> signal(samples);
  for (int i = 0; i < samples; ++i) signal[i] = std::sin(0.05F * static_cast<float>(i));
  const int block = steps * streams;
  std::vector<float> output(block * weights.output());
  const auto run_block = [&](int index) {
    predictor.run(std::span(signal).subspan(index * block, block), output);
  };
  return trainer::bench::median_ns(samples / block, run_block, 101) / block;
}

template <class Stack>
double plug_in(int layers, int units) {
  trainer::Model model(trainer::Context({.device = "cpu", .threads = 1}));
  auto& change = model.add<trainer::Residual>();
  change.add<Stack>({.input = 1, .hidden = units, .layers = layers});
  change.add<trainer::Linear>({.input = units, .output = 1});
  return median_ns_per_sample(trainer::StreamingModel(model), 1, 64, 512);
}

}  // namespace

int main() try {
  trainer::Model model(trainer::Context({.device = "cpu", .threads = 1}));
  model.add<trainer::Lstm>({.input = 1, .hidden = hidden});
  const trainer::StreamingModel weights(model);
  std::printf("# libtrainer, %s\nstreams,steps_per_call,ns_per_sample\n",
              model.context().description().c_str());
  for (const auto& [streams, steps] : {std::pair(1, 1), {1, 64}, {1, 4096}, {16, 1}}) {
    std::printf("%d,%d,%.0f\n", streams, steps, median_ns_per_sample(weights, streams, steps, 4096));
  }
  std::printf("\nlayers,units,lstm_ns_per_sample,gru_ns_per_sample\n");
  for (const auto& [layers, units] :
       {std::pair(1, 8), {1, 12}, {1, 16}, {1, 20}, {1, 24}, {1, 32}, {1, 40}, {2, 16}})
    std::printf("%d,%d,%.0f,%.0f\n", layers, units, plug_in<trainer::Lstm>(layers, units),
                plug_in<trainer::Gru>(layers, units));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
