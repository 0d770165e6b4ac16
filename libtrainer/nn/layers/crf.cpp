#include <algorithm>
#include <utility>

#include <trainer/crf.hpp>

#include "internal/loss_support.hpp"

namespace trainer {
namespace {

struct CrfInput {
  Tensor scores;
  Tensor best;  ///< None once a CrfLoss has had it.
};

/// As op::Viterbi::allowed. Some tag may always follow, since only an "I-x" with a "B-x" is restricted.
Tensor allowed_moves(const Crf::Options& options) {
  const int tags = options.tags;
  const std::vector<std::string>& names = options.names;
  Tensor allowed({tags + 1, tags}, DType::int32);
  const std::span<std::int32_t> moves = allowed.values<std::int32_t>();
  std::fill(moves.begin(), moves.end(), 1);
  for (int to = 0; to < std::ssize(names); ++to) {
    if (!names[to].starts_with("I-")) continue;
    const std::string opener = "B" + names[to].substr(1);
    if (std::find(names.begin(), names.end(), opener) == names.end()) continue;
    for (int from = 0; from <= tags; ++from) {
      moves[from * tags + to] = from < tags && (from == to || names[from] == opener) ? 1 : 0;
    }
  }
  return allowed;
}

// `member` is the value or the gradient.
template <class T>
CrfWeights<T> weights_of(const Crf& layer, Tensor Parameter::* member) {
  const auto data = [&](int index) { return (layer.parameters()[index].*member).data(); };
  return {data(0), data(1), data(2)};
}

OptionList crf_options(Crf::Options& options) { return {{"tags", &options.tags}, {"names", &options.names}}; }

Flow crf_to_onnx(const Crf& layer, Exporter& onnx, const Flow& /*flow*/) {
  onnx.refuse(layer,
              "is a CRF, and ONNX has no operator for its best path; train without it, or export for torch");
}

}  // namespace

Crf::Crf(Options options) : options_(std::move(options)) {
  const int tags = options_.tags;
  require(tags >= 1 && tags <= 4096, "a CRF must have from 1 to 4096 tags, not ", tags);
  require(options_.names.empty() || std::ssize(options_.names) == tags, "a CRF of ", tags, " tags got ",
          options_.names.size(), " names");
  declare("transitions", {tags, tags}, {});
  declare("start", {tags}, {});
  declare("end", {tags}, {});
}

Sequences Crf::forward(Pass& pass, const Sequences& input) {
  require_input(pass, *this, input, options_.tags);
  PassState& state = pass.state();
  if (!allowed_) allowed_ = state.context.upload(allowed_moves(options_));  // in a plan, so never in a graph
  const Tensor best = pass.tensor(input.values.shape());  // training wants it too, for its accuracy
  state.run(op::Viterbi{rows_of(input), options_.tags, input.values.data(),
                        weights_of<const float>(*this, &Parameter::value), allowed_.data<std::int32_t>(),
                        best.data()});
  // Unlike keep(), this records outside training too, since the loss needs it.
  state.record(*this, best.shape(), std::make_shared<CrfInput>(CrfInput{input.values, best}));
  return {pass.training() ? input.values : best, input.lengths};
}

Tensor Crf::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const bool had_its_loss = !pass.state().recall<CrfInput>(*this, output_gradient).best;
  require(had_its_loss || !output_gradient, "layer ", path(),
          " is a Crf, which only a CrfLoss on it can train");
  return wants_input_gradient ? output_gradient : Tensor();
}

LossResult CrfLoss::evaluate(Pass& pass, const Sequences& output) {
  CrfInput* kept = nullptr;
  for (const PassState::Record& run : pass.state().runs[layer_].open) {
    auto* own = static_cast<CrfInput*>(run.kept.get());
    if (own->best && output.values.address() == (pass.training() ? own->scores : own->best).address())
      kept = own;
  }
  require(kept != nullptr, "a CrfLoss needs its Crf as the last layer of the model");
  const Tensor best = pass.state().counting ? kept->best : std::exchange(kept->best, {});
  const Sequences scores{kept->scores, output.lengths};
  LossResult result = new_loss_result(pass, scores, 1);
  Tensor labels = require_target(pass, "CrfLoss", DType::int32, {scores.steps(), scores.batch()});
  PassState& state = pass.state();
  state.expect_ids({labels, scores.lengths}, -1, scores.features(), "label");
  if (const Sequences& target = pass.batch()["target"]; target.lengths) {
    labels = pass.tensor(labels.shape(), DType::int32);
    for_rows(pass, rows_of(target), 1,
             {OwnLabels{target.values.data<std::int32_t>(), labels.data<std::int32_t>()}});
  }
  const bool learns = result.gradient && !layer_->frozen();
  state.loss_has_parameters = state.loss_has_parameters || learns;
  state.run(
      op::Crf{loss_operands(pass, scores, result),
              {labels.data<std::int32_t>(), best.data(), weights_of<const float>(*layer_, &Parameter::value),
               learns ? weights_of<float>(*layer_, &Parameter::gradient) : CrfWeights<float>{}}});
  return result;
}

void define_crf(Registry& registry) {
  define_layer<Crf, void, crf_options, crf_to_onnx, nullptr>(registry, "crf");
  const auto make = [](const OptionVisitor& fill, const Model& model) -> std::shared_ptr<Loss> {
    fill({});
    for (const auto& layer : model.layers().children()) {
      if (auto* crf = dynamic_cast<Crf*>(layer.get())) return std::make_shared<CrfLoss>(*crf);
    }
    throw InvalidArgument("the loss \"crf\" needs a model with a layer \"crf\"");
  };
  registry.losses.push_back({"crf", &typeid(CrfLoss), make});
}

}  // namespace trainer
