// The cases that make_layer_cases.py has stored. Each model is saved and loaded before it runs.
#include <limits>
#include <map>

#include <trainer/program.hpp>

#include "nn/support.hpp"
#include "reference/arrays.hpp"

using namespace trainer;
using reference::Array;

namespace {

struct Stored {
  const char* name;
  const char* layers;
  const char* loss = nullptr;
};

constexpr const char* identity = R"([{"type":"sequential","children":[]}])";

const Stored cases[] = {
    {"relu", R"([{"type":"activation"}])"},
    {"tanh", R"([{"type":"activation","kind":"tanh"}])"},
    {"sigmoid", R"([{"type":"activation","kind":"sigmoid"}])"},
    {"gelu", R"([{"type":"activation","kind":"gelu"}])"},
    {"layer_norm", R"([{"type":"layer_norm","width":37}])"},
    {"conv_strided", R"([{"type":"conv1d","input":3,"output":2,"kernel":3,"stride":2,"padding":1}])"},
    {"conv_dilated", R"([{"type":"conv1d","input":34,"output":2,"kernel":2,"dilation":3}])"},
    {"conv_causal", R"([{"type":"conv1d","input":3,"output":4,"kernel":3,"dilation":2,"causal":true}])"},
    {"slice", R"([{"type":"slice","first":1,"count":2}])"},
    {"reverse", R"([{"type":"reverse"}])"},
    {"repeat", R"([{"type":"final_state"},{"type":"repeat"}])"},
    {"attention_wide", R"([{"type":"attention_pool","width":35}])"},
    {"attention_long", R"([{"type":"attention_pool","width":2}])"},
    {"sum", R"([{"type":"sum","children":[
        {"type":"sequential","children":[{"type":"linear","input":3,"output":3}]},
        {"type":"sequential","children":[]},
        {"type":"sequential","children":[{"type":"linear","input":3,"output":3},{"type":"activation","kind":"tanh"}]}]}])"},
    {"residual", R"([{"type":"residual","children":[
        {"type":"linear","input":3,"output":3},{"type":"activation","kind":"tanh"}]}])"},
    {"states", R"([{"type":"output","field":"x"},
        {"type":"lstm","input":3,"hidden":2,"layers":2,"final_state":"code"},
        {"type":"input","field":"code"},{"type":"linear","input":8,"output":12},{"type":"output","field":"first"},
        {"type":"input","field":"x"},
        {"type":"lstm","input":3,"hidden":3,"bidirectional":true,"initial_state":"first"}])"},
    {"mse", identity, "mse"},
    {"mae", identity, "mae"},
    {"huber", identity, R"({"type":"huber","delta":1.5})"},
    {"binary_cross_entropy", identity, "binary_cross_entropy"},
    {"error_to_signal", identity, "error_to_signal"},
    {"quantile", identity, R"({"type":"quantile","quantiles":[0.125,0.5,0.75]})"},
    {"heads",
     R"([{"type":"output","field":"x"},{"type":"linear","input":3,"output":4},{"type":"output","field":"tags"},
         {"type":"input","field":"x"},{"type":"mean_pool"},{"type":"linear","input":3,"output":1}])",
     R"([{"type":"cross_entropy","output":"tags","target":"labels","weights":"weights"},{"type":"mse","weight":0.25}])"},
};

Tensor to_tensor(const Array& array) {
  const std::vector<std::int64_t> extents(array.shape.begin(), array.shape.end());
  if (array.ids) return {Shape(extents), std::vector<std::int32_t>(array.values.begin(), array.values.end())};
  return {Shape(extents), std::vector<float>(array.values.begin(), array.values.end())};
}

/// With NaN or wild ids in the padding.
Batch batch_of(const reference::Arrays& given) {
  Batch batch;
  for (auto [name, field] : given) {
    if (name.find('.') != std::string::npos || name.ends_with("_lengths")) continue;
    const auto lengths = given.find(name + "_lengths");
    for (int b = 0; lengths != given.end() && b < field.shape[1]; ++b) {
      for (int t = static_cast<int>(lengths->second.values[b]); t < field.shape[0]; ++t)
        std::fill_n(field.at(t, b), field.width(),
                    field.ids ? 1 << 30 : std::numeric_limits<double>::quiet_NaN());
    }
    batch.set(name, {to_tensor(field), lengths != given.end() ? to_tensor(lengths->second) : Tensor()});
  }
  return batch;
}

/// What the case expects, by name. The gradients of a loss are those of its mean.
std::map<std::string, Array> run(const Model& model, Program& program, const Batch& batch, bool has_loss) {
  const Context& context = model.context();
  model.clear_gradients();
  const std::vector<Tensor> results = program.run(batch);
  std::vector<NamedTensor> tensors{{"output", results[0]}, {"d_input", results[1]}};
  for (const auto& [name, gradient] : model.gradients()) tensors.push_back({"d_" + name, gradient});
  std::map<std::string, Array> found;
  for (const auto& [name, tensor] : tensors) {
    const Tensor copy = context.download(tensor);
    found[name].values.assign(copy.values().begin(), copy.values().end());
  }
  if (!has_loss) return found;
  double loss = 0, count = 0;
  const std::vector<double>& terms = found["output"].values;
  for (std::size_t i = 0; i < terms.size(); i += 3) loss += terms[i], count += terms[i + 1];
  found["mean"].values = {loss};
  for (auto& entry : found) {
    for (double& value : entry.second.values) value /= count;
  }
  return found;
}

void check(const Context& context, const Stored& stored, double tolerance) {
  const reference::StoredCase pytorch =
      reference::read_case(TEST_FILES "/pytorch/" + std::string(stored.name) + ".txt");
  const Model original = test::model_of(context, stored.layers);
  for (const auto& [name, tensor] : original.parameters())
    context.copy(to_tensor(get(pytorch.given, name)), tensor);
  const test::TemporaryFolder folder;
  save(original, folder.path() / "model");
  const Model model = load(context, folder.path() / "model");

  const std::shared_ptr<Loss> loss =
      stored.loss != nullptr ? internal::make_loss(stored.loss, model) : nullptr;
  Program program(model, Mode::train, [&](Pass& pass) {
    const Sequences output = model.layers().forward(pass, pass.batch()["input"]);
    const LossResult result =
        loss ? loss->evaluate(pass, output) : LossResult{output.values, pass.batch()["d_output"].values};
    return std::vector{result.terms, model.layers().backward(pass, result.gradient, true)};
  });
  const Batch batch = batch_of(pytorch.given);
  for (int round = 0; round < 3; ++round) {  // on a GPU: directly, captured, replayed
    std::map<std::string, Array> found = run(model, program, batch, loss != nullptr);
    for (const auto& entry : pytorch.expected) {
      INFO(stored.name << ": " << entry.first << " in " << to_string(model.precision()));
      std::vector<double>& values = found.at(entry.first).values;
      while (values.size() > entry.second.values.size() && values.back() == 0)
        values.pop_back();  // a GPU's padding
      CHECK(relative_error(found.at(entry.first), entry.second) < tolerance);
    }
  }
  if (loss) return;
  const Sequences predicted = model.predict_all(batch)["output"];
  const Array& lengths = get(pytorch.given, "d_output_lengths");
  INFO(stored.name);
  CHECK(predicted.values.shape() == to_tensor(get(pytorch.expected, "output")).shape());
  CHECK(predicted.values.shape() == model.output_shape(batch));
  CHECK(std::ranges::equal(predicted.lengths.values<std::int32_t>(), lengths.values));
}

}  // namespace

TEST_CASE("layers and losses agree with PyTorch") {
  for (const Stored& stored : cases) check(test::cpu(), stored, 1e-5);
}

TEST_CASE("layers and losses agree with PyTorch on the GPU", "[gpu]") {
  for (const auto& [precision, tolerance] : {std::pair(Precision::fp32, 1e-5),
                                             {Precision::tf32, 2e-3},
                                             {Precision::fp16, 2e-3},
                                             {Precision::bf16, 2e-2}}) {
    const auto context = test::gpu_context({.precision = precision});
    if (!context) return;
    for (const Stored& stored : cases) check(*context, stored, tolerance);
  }
}
