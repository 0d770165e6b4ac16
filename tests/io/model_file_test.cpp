#include <cmath>
#include <random>

#include <trainer/layers.hpp>
#include <trainer/model_file.hpp>
#include <trainer/recurrent.hpp>

#include "support/resigned.hpp"
#include "support/test.hpp"

using namespace trainer;

namespace {

/// Without the cache, the address sanitizer sees the ends of each block.
Context cpu() { return Context({.device = "cpu", .memory_limit = 64_MiB, .threads = 1, .caching = false}); }

Model every_layer(std::uint64_t seed) {
  Model model(cpu(), {.seed = seed});
  auto& inputs = model.add<Concat>();
  inputs.branch().add<Embedding>({.symbols = 5, .width = 2}).set_name("words");
  Sequential& letters = inputs.branch();
  letters.set_name("letters");
  letters.add<Input>({"letters"});
  letters.add<Spelling>({.symbols = 3, .embedding = 2, .hidden = 1});
  model.add<Dropout>({.rate = 0.25F, .per_sequence = true});
  auto& stack = model.add<Sequential>();
  stack.add<Lstm>({.input = 4, .hidden = 3, .layers = 2, .bidirectional = true, .projection = 2});
  stack.add<Gru>({.input = 4, .hidden = 2, .weight_dropout = 0.1F});
  auto& pools = model.add<Concat>();
  pools.branch().add<FinalState>();
  pools.branch().add<MeanPool>();
  model.add<Linear>({4, 3}).set_name("head");
  return model;
}

std::vector<float> output_of(const Model& model) {
  static const std::int32_t words[] = {1, 4, 0, 2};
  static const std::int32_t letters[] = {0, 1, 2, -1, 1, 1, 2, 0};
  const Tensor output =
      model.predict(Batch({Tensor::view(words, {2, 2})}).set("letters", {Tensor::view(letters, {2, 2, 2})}));
  return {output.values().begin(), output.values().end()};
}

std::string foreign_file(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

template <class T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

struct Doubling final : Layer {
  Doubling() { declare("gain", {2}, {.scale = 2}); }
  Sequences forward(Pass& /*pass*/, const Sequences& input) override { return input; }
  Tensor backward(Pass& /*pass*/, const Tensor& gradient, bool /*wanted*/) override { return gradient; }
};

}  // namespace

TEST_CASE("a saved model loads with its layers, weights and metadata") {
  const test::TemporaryFolder folder;
  const Model model = every_layer(7);
  const Metadata metadata{{"note", "a \"quoted\"\nline, \xC3\xA6, and \"trainer.checksum\":\"x"}};
  save(model, folder.path() / "first", metadata);

  const Model loaded = load(cpu(), folder.path() / "first");
  CHECK(output_of(loaded) == output_of(model));
  CHECK(output_of(loaded) != output_of(every_layer(8)));
  CHECK(load_metadata(folder.path() / "first") == metadata);
  CHECK(load_tensors(folder.path() / "first").size() == model.parameters().size());
  save(loaded, folder.path() / "second", metadata);
  CHECK(test::read_file(folder.path() / "first") == test::read_file(folder.path() / "second"));
  CHECK_ERROR(save(model, folder.path() / "x", {{"trainer.kind", "y"}}), InvalidArgument, "trainer.kind");
  CHECK_ERROR(save(model, folder.path() / "x", {{"state", "a\xE9"}}), InvalidArgument, "UTF-8");
}

TEST_CASE("a model with a custom layer loads through load_weights") {
  const test::TemporaryFolder folder;
  const auto make = [] {
    Model model(cpu());
    model.add<Doubling>();
    return model;
  };
  const Model model = make();
  model.parameters()[0].tensor.values()[1] = 9;
  save(model, folder.path() / "m");
  CHECK_ERROR(load(cpu(), folder.path() / "m"), DataError, "load_weights");
  const Model other = make();
  load_weights(other, folder.path() / "m");
  CHECK(other.parameters()[0].tensor.values()[1] == 9);
}

TEST_CASE("a state_dict loads by prefix from any floating-point type") {
  const test::TemporaryFolder folder;
  const auto path = folder.write(
      "torch", foreign_file(R"({"a.fc.weight":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]},
                                "a.fc.bias":{"dtype":"BF16","shape":[2],"data_offsets":[8,12]},
                                "b.fc.weight":{"dtype":"F64","shape":[2,2],"data_offsets":[12,44]},
                                "b.fc.bias":{"dtype":"I64","shape":[2],"data_offsets":[44,60]}})",
                            bytes_of<std::uint16_t>({0x3C00, 0xC100, 0x0001, 0x7BFF, 0x3FC0, 0xC000}) +
                                bytes_of<double>({5, 6, 7, 8}) + bytes_of<std::int64_t>({1, 2})));
  Model model(cpu());
  model.add<Linear>({2, 2}).set_name("fc");
  const auto values = [&](int index) {
    const auto span = model.parameters()[index].tensor.values();
    return std::vector(span.begin(), span.end());
  };
  load_weights(model, path, "a.");
  CHECK(values(0) == std::vector{1.0F, -2.5F, 0x1p-24F, 65504.0F});
  CHECK(values(1) == std::vector{1.5F, -2.0F});

  CHECK_ERROR(load_weights(model, path, "b."), DataError, "I64");
  CHECK(values(0)[0] == 1);
  CHECK_ERROR(save(model, folder.path() / "absent" / "m"), IoError, "absent");
  CHECK_ERROR(load_weights(model, path), DataError, "its names include a.fc.bias");
  CHECK_ERROR(load(cpu(), path), DataError, "load_weights");
  Model wider(cpu());
  wider.add<Linear>({3, 2}).set_name("fc");
  CHECK_ERROR(load_weights(wider, path, "a."), DataError, "needs [2,3]");
}

TEST_CASE("any truncation and any changed byte is refused") {
  const test::TemporaryFolder folder;
  Model model(cpu());
  model.add<Linear>({2, 3});
  save(model, folder.path() / "m", {{"key", "value"}});
  const std::string good = test::read_file(folder.path() / "m");
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (std::size_t place = 0; place < good.size(); ++place) {
    CAPTURE(place);
    std::string changed = good;
    changed[place] = static_cast<char>(changed[place] ^ (1U << random() % 8));
    CHECK_THROWS_AS(load_metadata(folder.write("changed", changed)), DataError);
    CHECK_THROWS_AS(load_metadata(folder.write("short", good.substr(0, place))), DataError);
  }
  CHECK_ERROR(load(cpu(), folder.write("long", good + "x")), DataError, "truncated or damaged");
  CHECK_ERROR(load(cpu(), folder.path() / "absent"), DataError, "absent");
  CHECK_ERROR(load(cpu(), folder.write("text", "just some text")), DataError, "not a safetensors file");

  std::string newer = good;
  newer[newer.find(R"(version":"1)") + 10] = '3';
  CHECK_ERROR(load(cpu(), folder.write("newer", test::resigned(newer))), DataError, "newer release");
}

TEST_CASE("a changed header with a right checksum loads or gets an error") {
  const test::TemporaryFolder folder;
  save(every_layer(1), folder.path() / "m");
  const std::string good = test::read_file(folder.path() / "m");
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  int refused = 0;
  const int rounds = test::fuzz_rounds(400);
  for (int round = 0; round < rounds; ++round) {
    try {
      output_of(load(cpu(), folder.write("changed", test::with_changed_header(good, random))));
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > rounds / 2);
  CHECK(refused < rounds);
}
