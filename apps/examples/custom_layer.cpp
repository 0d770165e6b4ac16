// A layer, a loss and a data source of one's own. Layer and loss are plain host code; on a GPU, the library
// copies their tensors down and up.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include <trainer/trainer.hpp>

namespace {

/// Calls `visit` with the index of each value of the real steps, and its feature.
void for_each_value(const trainer::Sequences& sequences, const auto& visit) {
  for (int b = 0; b < sequences.batch(); ++b) {
    const int length = sequences.lengths ? sequences.lengths.data<std::int32_t>()[b] : sequences.steps();
    for (int t = 0; t < length; ++t) {
      for (int f = 0; f < sequences.features(); ++f)
        visit((t * sequences.batch() + b) * sequences.features() + f, f);
    }
  }
}

/// Lets positive values pass, and multiplies the others by a slope that each feature learns.
class LeakyRectifier final : public trainer::CustomLayer {
 public:
  explicit LeakyRectifier(int features) {
    declare("slope", {features}, {trainer::Init::Kind::constant, 0.25F});
  }

 private:
  void compute(const Forward& forward) override {
    const float *x = forward.input.values.data(), *slope = forward.parameters[0].data();
    for_each_value(forward.input,
                   [&](int i, int f) { forward.output.data()[i] = x[i] * (x[i] > 0 ? 1 : slope[f]); });
  }

  void differentiate(const Backward& backward) override {
    const float *x = backward.input.values.data(), *slope = backward.parameters[0].data();
    for_each_value(backward.input, [&](int i, int f) {
      const float gradient = backward.output_gradient.data()[i];
      backward.input_gradient.data()[i] = gradient * (x[i] > 0 ? 1 : slope[f]);
      backward.parameter_gradients[0].data()[f] += gradient * std::min(x[i], 0.0F);
    });
  }
};

/// The pinball loss, which is least when that share of the targets lies below the output.
class Quantile final : public trainer::CustomLoss {
 public:
  explicit Quantile(float share) : share_(share) {}

 private:
  void compute(const Arguments& arguments) override {
    if (arguments.target.values.shape() != arguments.output.values.shape())
      throw trainer::InvalidArgument("the target must have the output's shape");
    const trainer::Tensor &terms = arguments.result.terms, &gradient = arguments.result.gradient;
    for_each_value(arguments.output, [&](int i, int /*feature*/) {
      const float excess = arguments.output.values.data()[i] - arguments.target.values.data()[i];
      const float slope = excess > 0 ? 1 - share_ : -share_;
      float* term = terms.data() + 3 * (i / arguments.output.features());
      term[0] += slope * excess;  // the loss,
      term[1] += 1;               // the targets that it is summed over,
      term[2] += excess > 0;      // and those that count as right
      if (gradient) gradient.data()[i] = slope;
    });
  }

  float share_;
};

/// Made when asked for: the target is the input of the step before, plus noise.
class NoisyEchoes final : public trainer::Examples {
 public:
  explicit NoisyEchoes(std::uint64_t seed) : seed_(seed) {}

  std::size_t size() const override { return 512; }

  trainer::Batch gather(std::span<const std::size_t> examples, trainer::Random* /*noise*/) override {
    const std::int64_t steps = 16, batch = std::ssize(examples);
    const trainer::Tensor input({steps, batch, 1}), target({steps, batch, 1});
    for (std::int64_t b = 0; b < batch; ++b) {
      trainer::Random random(seed_, examples[b]);
      for (std::int64_t i = b; i < steps * batch; i += batch) {
        input.data()[i] = static_cast<float>(random.normal());
        target.data()[i] =
            static_cast<float>((i < batch ? 0 : input.data()[i - batch]) + 0.2 * random.normal());
      }
    }
    return {{input}, {target}};
  }

 private:
  std::uint64_t seed_;
};

}  // namespace

int main() try {
  trainer::Model model(trainer::Context{});
  model.add<trainer::Gru>({.input = 1, .hidden = 16});
  model.add<LeakyRectifier>(16);
  model.add<trainer::Linear>({.input = 16, .output = 1});

  NoisyEchoes train(1), valid(2);
  trainer::Trainer training(model, Quantile(0.9F), trainer::Adam{.rate = 2e-2});
  const trainer::Metrics result =
      training.fit(train, {.epochs = 30, .schedule = {trainer::Schedule::Kind::cosine}, .validation = &valid})
          .valid;

  // Against this noise, no model can do better than 0.035.
  std::printf("loss %.3f; %.1f%% of new targets lie below the 90%% bound\n", result["loss"],
              100 * result["accuracy"]);
  return result["loss"] < 0.045 && std::abs(result["accuracy"] - 0.9) < 0.03 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
