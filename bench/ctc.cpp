#include <trainer/ctc.hpp>
#include <trainer/dataset.hpp>
#include <trainer/layers.hpp>
#include <trainer/program.hpp>

#include "bench/benchmarks.hpp"
#include "bench/shapes.hpp"
#include "bench/timing.hpp"

namespace trainer::bench {

Outcome time_ctc(const ContextOptions& machine) {
  constexpr int steps = 400;
  constexpr int batch_size = 32;
  constexpr int classes = 29;  // an English alphabet, and the blank
  const Context context(machine);
  CtcLoss loss;
  Model model(context);
  model.add<Dropout>({.rate = 0});  // a model needs a layer, though none is run
  Program program(model, Mode::train, [&](Pass& pass) {
    const LossResult result = loss.evaluate(pass, pass.batch()["input"]);
    return std::vector{result.terms, result.gradient};
  });

  const Tensor scores = context.upload(random_tensor({steps, batch_size, classes}, 1, 0));
  Json results = Json::array();
  std::string text = concat(context.device(), " (", context.description(), ")\n");
  for (const int count : {20, 100, 300}) {
    const Tensor labels({count, batch_size}, DType::int32);
    Random random(count);
    for (std::int32_t& label : labels.values<std::int32_t>())
      label = 1 + static_cast<int>(random.below(classes - 1));
    const Batch batch({scores}, {context.upload(labels)});
    const double ms = median_ms(context, [&] { program.run(batch); });
    results.push(Json().set("labels", count).set("ms", ms));
    text += concat(count, " labels: ", ms, " ms\n");
  }
  return {.json = Json().set("device", context.device()).set("results", results), .text = text};
}

}  // namespace trainer::bench
