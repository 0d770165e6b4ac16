// What needs neither PyTorch nor ONNX Runtime. frameworks.py checks the numbers against those.
#include <trainer/crf.hpp>
#include <trainer/custom.hpp>
#include <trainer/export.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/tasks.hpp>

#include "support/test.hpp"

using namespace trainer;

namespace {

const ContextOptions cpu{.device = "cpu"};

struct Unknown final : CustomLayer {
  void compute(const Forward& /*forward*/) override {}
  void differentiate(const Backward& /*backward*/) override {}
};

std::vector<float> values_of(const std::filesystem::path& file, std::string_view name) {
  const Tensor tensor = load_tensors(file, [&](auto key) { return key == name; }).at(0).tensor;
  return {tensor.data(), tensor.data() + tensor.size()};
}

}  // namespace

TEST_CASE("what ONNX can't express is refused by name, and the old file stays") {
  const test::TemporaryFolder folder;
  const auto file = folder.write("model.onnx", "old");
  Model with_crf{Context(cpu)}, with_custom{Context(cpu)};
  with_crf.add<Linear>({3, 4});
  with_crf.add<Crf>({.tags = 4}).set_name("paths");
  with_custom.add<Linear>({3, 4});
  with_custom.add<Concat>().branch().add<Unknown>();
  CHECK_ERROR(export_model(with_crf, ExportFormat::onnx, file), InvalidArgument, "layer paths is a CRF");
  CHECK_ERROR(export_model(with_custom, ExportFormat::onnx, file), InvalidArgument,
              "layer 1.0.0 is a custom");
  CHECK(test::read_file(file) == "old");

  export_model(with_crf, ExportFormat::torch, file);
  CHECK(values_of(file, "paths.transitions").size() == 16);
}

TEST_CASE("an export keeps the metadata, and never replaces its source") {
  const test::TemporaryFolder folder;
  const auto source = folder.path() / "model.safetensors", output = folder.path() / "torch.safetensors";
  Model model{Context(cpu)};
  model.add<Gru>({.input = 2, .hidden = 3});
  save(model, source, {{"units", "volts"}});
  export_model(folder.path(), ExportFormat::torch, output);
  CHECK(load_metadata(output).at("units") == "volts");
  CHECK(test::read_file(output).find("trainer.") == std::string::npos);
  CHECK_ERROR(export_model(folder.path(), ExportFormat::onnx, source), InvalidArgument, "overwrite");
  CHECK_ERROR(export_model(folder.path() / "none", ExportFormat::onnx, output), DataError, "none");
}

TEST_CASE("a ready task starts from the recurrent module that the prefix names") {
  const test::TemporaryFolder folder;
  const auto file = folder.path() / "state.safetensors";
  Model source{Context(cpu)};
  source.add<Gru>({.input = 6, .hidden = 5, .layers = 2, .bidirectional = true}).set_name("encoder");
  source.add<Lstm>({.input = 10, .hidden = 7, .projection = 3}).set_name("decoder");
  export_model(source, ExportFormat::torch, file);

  std::string warnings;
  const ContextOptions machine{.device = "cpu",
                               .log = [&](LogLevel, std::string_view text) { warnings += text; }};
  TrainJob job{.out = folder.path() / "gru", .from = file, .settings = {.epochs = 1, .rate = 1e-30}};
  CHECK_ERROR(train(machine, job), DataError, "\"decoder.\", \"encoder.\"; choose one with --from-prefix");

  job.from_prefix = "encoder";
  const Settings gru = train(machine, job).run.settings;
  CHECK((gru.model == "bigru" && gru.layers == 2 && gru.hidden == 5 && gru.embedding == 6));
  CHECK(values_of(job.out / "model.safetensors", "recurrent.weight_hh_l1_reverse") ==
        values_of(file, "encoder.weight_hh_l1_reverse"));
  CHECK(warnings.find("embedding.weight, head.weight, head.bias, which start anew") != std::string::npos);

  job.out = folder.path() / "lstm";
  job.from_prefix = "decoder.";
  job.settings.hidden = 8;
  CHECK_ERROR(train(machine, job), InvalidArgument, "has no decoder.weight_ih_l0 of shape [32, 10]");
  job.settings.hidden = Settings::unset;
  CHECK(train(machine, job).run.settings.projection == 3);

  job.from = job.out;
  CHECK_ERROR(train(machine, job), InvalidArgument, "--from-prefix is for a state_dict");
}
