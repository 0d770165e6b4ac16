// Times whole training steps of the examples' models, from a batch on the host to the update. eager.py does
// the same work in PyTorch.
#include <cstdio>
#include <exception>

#include <trainer/ctc.hpp>
#include <trainer/dataset.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "../timing.hpp"
#include "internal/context_state.hpp"

namespace {

using namespace trainer;

constexpr int sequences = 32;

/// With lengths from half of the steps to all.
Sequences ragged(int steps, int features) {
  Random random(1);
  const Sequences field{Tensor({steps, sequences, features}), Tensor({sequences}, DType::int32)};
  for (float& value : field.values.values()) value = static_cast<float>(random.normal());
  for (int b = 0; b < sequences; ++b)
    field.lengths.data<std::int32_t>()[b] = steps - b * steps / (2 * sequences);
  return field;
}

void report(const char* name, Trainer training, const Batch& batch) {
  const Model& model = training.model();
  const auto twenty_steps = [&] {
    for (int step = 0; step < 20; ++step) training.step(batch);
  };
  const double ms =
      bench::median_of([&] { return bench::milliseconds_of(model.context(), twenty_steps); }, 9) / 20;
  std::printf("%s,%s,%s,%zu,%.3f\n", name, model.engine().c_str(),
              std::string(to_string(model.precision())).c_str(),
              static_cast<std::size_t>(model.context().state().graphs().size()), ms);
}

void speech(const char* name, int steps, int bands, int hidden, int layers, int classes, int labels) {
  Model model(Context{});
  model.add<Conv1d>({.input = bands, .output = hidden, .kernel = 5, .stride = 2, .padding = 2});
  model.add<Activation>({Activation::Kind::gelu});
  model.add<LayerNorm>({hidden});
  model.add<Lstm>({.input = hidden, .hidden = hidden, .layers = layers, .bidirectional = true});
  model.add<Linear>({2 * hidden, classes});
  const Tensor target({labels, sequences}, DType::int32);
  for (int i = 0; i < labels * sequences; ++i) target.data<std::int32_t>()[i] = 1 + i / 3 % (classes - 1);
  report(name, Trainer(model, CtcLoss(), Adam{}, {.clip = 1}), {ragged(steps, bands), {target}});
}

void autoencoder() {
  Model model(Context{});
  model.add<Reverse>();
  model.add<Lstm>({.input = 1, .hidden = 32});
  model.add<FinalState>();
  model.add<Linear>({32, 4});
  model.add<Repeat>({});
  model.add<Lstm>({.input = 4, .hidden = 32});
  model.add<Linear>({32, 1});
  report("autoencoder", Trainer(model, MeanSquaredError(), Adam{}, {.clip = 1}),
         {ragged(32, 1), ragged(32, 1)});
}

void amplifier() {
  Model model(Context{});
  auto& change = model.add<Residual>();
  auto& inputs = change.add<Concat>();
  inputs.branch();
  Sequential& knob = inputs.branch();
  knob.add<Input>({"knob"});
  knob.add<Repeat>({});
  change.add<Lstm>({.input = 2, .hidden = 16, .carried_sequences = sequences});
  change.add<Linear>({16, 1});
  const Tensor sound = ragged(128, 1).values;
  report("amplifier", Trainer(model, ErrorToSignal(), Adam{}, {.clip = 1}),
         Batch({sound}, {sound}).set("knob", {Tensor({sequences, 1})}));
}

}  // namespace

int main() try {
  std::printf("# libtrainer, %s\nmodel,engine,precision,graphs,ms_per_step\n",
              Context().description().c_str());
  speech("speech", 96, 20, 64, 1, 9, 8);
  speech("speech-large", 800, 80, 320, 3, 32, 60);
  autoencoder();
  amplifier();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
