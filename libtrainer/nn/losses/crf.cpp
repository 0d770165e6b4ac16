#include <algorithm>
#include <utility>

#include <trainer/crf.hpp>
#include <trainer/detail/concat.hpp>

#include "internal/loss_support.hpp"

namespace trainer {
namespace {

using detail::concat;

/// As ViterbiOperands::allowed. Some tag may always follow, since only an "I-x" with a "B-x" is restricted.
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
internal::CrfWeights<T> weights_of(const Crf& layer, Tensor Parameter::* member) {
  const auto data = [&](int index) { return (layer.parameters()[index].*member).data(); };
  return {data(0), data(1), data(2)};
}

}  // namespace

Crf::Crf(Options options) : options_(std::move(options)) {
  constexpr int max_tags = 4096;
  const int tags = options_.tags;
  if (tags < 1 || tags > max_tags) {
    throw InvalidArgument(concat("a CRF must have from 1 to ", max_tags, " tags, not ", tags));
  }
  if (!options_.names.empty() && std::ssize(options_.names) != tags) {
    throw InvalidArgument(concat("a CRF of ", tags, " tags got ", options_.names.size(), " names"));
  }
  declare("transitions", {tags, tags}, {});
  declare("start", {tags}, {});
  declare("end", {tags}, {});
}

Sequences Crf::forward(Pass& pass, const Sequences& input) {
  model();
  internal::require_features(pass, path(), input, options_.tags);
  internal::PassState& state = pass.state();
  if (!allowed_) allowed_ = state.context.upload(allowed_moves(options_));  // in a plan, so never in a graph
  scores_ = input.values;
  best_ = pass.tensor(scores_.shape());  // training wants it too, for its accuracy
  state.kernels().viterbi(state.arena, {internal::rows_of(input), options_.tags, scores_.data(),
                                        weights_of<const float>(*this, &Parameter::value),
                                        allowed_.data<std::int32_t>(), best_.data()});
  state.reversed_features = 0;
  return {pass.training() ? scores_ : best_, input.lengths};
}

Tensor Crf::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  if (std::exchange(best_, {})) {
    throw InvalidArgument(concat("layer ", path(), " is a Crf, which only a CrfLoss on it can train"));
  }
  internal::require_forward(pass, path(), static_cast<bool>(std::exchange(scores_, {})));
  return wants_input_gradient ? output_gradient : Tensor();
}

LossResult CrfLoss::evaluate(Pass& pass, const Sequences& output) {
  const Tensor best = std::exchange(layer_->best_, {});
  if (!best || output.values.address() != (pass.training() ? layer_->scores_ : best).address()) {
    throw InvalidArgument("a CrfLoss needs its Crf as the last layer of the model");
  }
  const Sequences scores{layer_->scores_, output.lengths};
  LossResult result = internal::new_loss_result(pass, scores, 1);
  const Tensor& labels =
      internal::require_target(pass, "CrfLoss", DType::int32, {scores.steps(), scores.batch()});
  internal::PassState& state = pass.state();
  state.expect_ids({labels, scores.lengths}, -1, scores.features(), "label");
  const bool learns = pass.training() && !layer_->frozen();
  state.kernels().crf(
      state.arena, internal::loss_operands(pass, scores, result),
      {labels.data<std::int32_t>(), best.data(), weights_of<const float>(*layer_, &Parameter::value),
       learns ? weights_of<float>(*layer_, &Parameter::gradient) : internal::CrfWeights<float>{}});
  return result;
}

}  // namespace trainer
