// A model's other forms: its file and its stream.
#include <trainer/layers.hpp>
#include <trainer/streaming.hpp>
#include <trainer/training.hpp>

#include "internal/safetensors.hpp"
#include "nn/support.hpp"

using namespace trainer;
using namespace test;

TEST_CASE("a class derived from a built-in layer is a custom layer") {
  struct Bypass final : Sequential {
    Sequences forward(Pass& /*pass*/, const Sequences& input) override { return input; }
  };
  const TemporaryFolder folder;
  Model model(cpu());
  model.add<Bypass>().add<Linear>({1, 1});
  save(model, folder.path() / "model");
  CHECK_ERROR(load(cpu(), folder.path() / "model"), DataError, "custom layer");
  CHECK_ERROR(StreamingModel(model), InvalidArgument, "custom layer");

  // Checkpoints still know it by its layers, as those of release 0.1 do.
  Model plain(cpu());
  plain.add<Sequential>().add<Linear>({1, 1});
  Trainer(plain, Sgd{}).save_checkpoint(folder.path() / "checkpoint");
  CHECK_NOTHROW(Trainer(model, Sgd{}).load_checkpoint(folder.path() / "checkpoint"));
}

TEST_CASE("weights that are not finite are neither saved, loaded nor streamed") {
  const float bad = GENERATE(NAN, INFINITY, -INFINITY);
  const TemporaryFolder folder;
  const auto path = folder.write("model", "old");
  const auto make = [] { return model_of(cpu(), R"([{"type":"linear","input":1,"output":2}])"); };
  const Model model = make(), other = make();
  const StreamingModel stream(model);
  model.parameters()[0].tensor.data()[0] = 9;
  model.parameters()[1].tensor.data()[1] = bad;
  CHECK_ERROR(save(model, path), InvalidArgument, "0.bias is infinite or NaN");
  CHECK(read_file(path) == "old");
  CHECK_ERROR(stream.update(model), InvalidArgument, "0.bias");

  detail::AtomicFile file(path);
  internal::write_tensors(file, "model", model.context(), model.parameters(),
                          internal::model_metadata(model, {}));
  CHECK_ERROR(load(cpu(), path), DataError, "NaN in \"0.bias\"");
  CHECK_ERROR(load_weights(other, path), DataError, "NaN in \"0.bias\"");
  CHECK(weights(other) == weights(make()));
}

TEST_CASE("only a file that release 0.1 would misread has format 2") {
  const auto version_of = [](const char* layers) {
    const TemporaryFolder folder;
    save(model_of(cpu(), layers), folder.path() / "model");
    return std::string(internal::TensorFile(folder.path() / "model").text("trainer.version"));
  };
  CHECK(version_of(R"([{"type":"gru","input":1,"hidden":1,"recompute":true}])") == "1");
  CHECK(version_of(
            R"([{"type":"sequential","children":[{"type":"gru","input":1,"hidden":1,"resets":"r"}]}])") ==
        "2");
}

TEST_CASE("the stored sample of format 2 loads from its bytes, and predicts as it did") {
  const std::string file = read_file(TEST_FILES "/format-2/states.safetensors");
  const std::span<const std::byte> bytes = std::as_bytes(std::span(file));
  const float x[] = {1, -1, 0.5F}, state[] = {0.5F, -0.5F};
  const Batch batch = Batch({Tensor({3, 1, 1}, x)})
                          .set("resets", {ids({3, 1}, {0, 0, 1})})
                          .set("first", {Tensor({1, 2}, state)});
  const Batch outputs = load(cpu(), bytes).predict_all(batch);
  const Metadata expected = load_metadata(bytes);
  for (const char* name : {"output", "last"})
    CHECK(
        near(outputs[name].values.values(), detail::Json::parse(expected.at(name)).as<std::vector<float>>()));
  CHECK_ERROR(load(cpu(), bytes.first(bytes.size() - 1)), DataError, "truncated");
}
