// predict_tensors MODEL BATCH [WEIGHTS PREFIX]
//
// Writes the raw floats of a model's output. BATCH is a safetensors file of fields and their "lengths".
// WEIGHTS replace the model's own.
#include <cstdio>

#include <trainer/model_file.hpp>

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 5) return 2;
  const trainer::Model model = trainer::load(trainer::Context({.device = "cpu"}), argv[1]);
  if (argc == 5) trainer::load_weights(model, argv[3], argv[4]);

  const auto lengths = trainer::load_tensors(argv[2], [](auto name) { return name == "lengths"; });
  trainer::Batch batch;
  for (const auto& [name, values] :
       trainer::load_tensors(argv[2], [](auto name) { return name != "lengths"; }))
    batch.set(name, {values, lengths.at(0).tensor});
  const trainer::Tensor output = model.predict(batch);
  return std::fwrite(output.data(), sizeof(float), output.size(), stdout) == output.size() ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
