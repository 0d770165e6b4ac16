#include <cmath>
#include <utility>

#include <trainer/containers.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>

#include "internal/pass_state.hpp"

namespace trainer {
namespace {

using detail::concat;
using internal::DropoutMask;
using internal::PassState;
using internal::require_features;
using internal::require_forward;
using internal::require_shape;
using internal::require_size;
using internal::rows_of;

void require_ids(const Pass& pass, const std::string& path, const Sequences& input, int rank) {
  const Tensor& ids = input.values;
  if (ids.dtype() != DType::int32 || ids.shape().rank() != rank ||
      ids.location() != pass.state().backend.location()) {
    throw InvalidArgument(concat("layer ", path, " takes int32 ids [steps, batch",
                                 rank == 3 ? ", letters" : "", "] from the batch, not ",
                                 ids.dtype() == DType::int32 ? "int32 " : "float ", ids.shape().to_string()));
  }
}

Tensor drop(Pass& pass, const std::string& path, const Dropout::Options& options, const Sequences& input) {
  PassState& state = pass.state();
  const auto scope = options.per_sequence ? DropoutMask::Scope::sequence : DropoutMask::Scope::step;
  const DropoutMask mask = state.mask(path, options.rate, scope);
  require_features(pass, path, input, 0);
  if (mask.rate == 0) return input.values;
  Tensor output = pass.tensor(input.values.shape());
  state.kernels().dropout(state.arena, rows_of(input), input.features(), mask, input.values.data(),
                          output.data());
  return output;
}

internal::Pooling pooling_of(bool mean, const Shape& shape, const Tensor& lengths, int split) {
  return {mean ? internal::Pooling::Kind::mean : internal::Pooling::Kind::last, rows_of(shape, lengths),
          static_cast<int>(shape[2]), split};
}

}  // namespace

Linear::Linear(const Options& options) : options_(options) {
  require_size("Linear's input", options.input);
  require_size("Linear's output", options.output);
  const Init init{Init::Kind::uniform, 1 / std::sqrt(static_cast<float>(options.input))};
  declare("weight", {options.output, options.input}, init);
  declare("bias", {options.output}, init);
}

Sequences Linear::forward(Pass& pass, const Sequences& input) {
  model();
  require_features(pass, path(), input, options_.input);
  PassState& state = pass.state();
  const Tensor output = pass.tensor(input.values.shape().with(2, options_.output));
  state.kernels().linear(state.arena,
                         {rows_of(input), options_.input, options_.output, state.precision,
                          input.values.data(), parameters()[0].value.data()},
                         parameters()[1].value.data(), output.data());
  state.reversed_features = 0;
  if (pass.training()) input_ = input;
  return {output, input.lengths};
}

Tensor Linear::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  const Sequences input = std::exchange(input_, {});
  require_forward(pass, path(), static_cast<bool>(input.values));
  require_shape(pass, path(), "output gradient", output_gradient,
                input.values.shape().with(2, options_.output));
  PassState& state = pass.state();
  Tensor gradient = wants_input_gradient ? pass.tensor(input.values.shape()) : Tensor();
  state.kernels().linear_backward(state.arena,
                                  {rows_of(input), options_.input, options_.output, state.precision,
                                   input.values.data(), parameters()[0].value.data()},
                                  output_gradient.data(), gradient.data(),
                                  frozen() ? nullptr : parameters()[0].gradient.data(),
                                  frozen() ? nullptr : parameters()[1].gradient.data());
  return gradient;
}

Embedding::Embedding(const Options& options) : options_(options) {
  require_size("Embedding's symbols", options.symbols);
  require_size("Embedding's width", options.width);
  declare("weight", {options.symbols, options.width}, {Init::Kind::normal, options.deviation});
}

Sequences Embedding::forward(Pass& pass, const Sequences& input) {
  model();
  require_ids(pass, path(), input, 2);
  PassState& state = pass.state();
  state.expect_ids(input, 0, options_.symbols, "id");
  const Tensor output = pass.tensor({input.steps(), input.batch(), options_.width});
  state.kernels().embed(state.arena,
                        {rows_of(input), options_.symbols, options_.width, input.values.data<std::int32_t>()},
                        parameters()[0].value.data(), output.data());
  state.reversed_features = 0;
  if (pass.training()) input_ = input;
  return {output, input.lengths};
}

Tensor Embedding::backward(Pass& pass, const Tensor& output_gradient, bool /*wants_input_gradient*/) {
  const Sequences input = std::exchange(input_, {});
  require_forward(pass, path(), static_cast<bool>(input.values));
  require_shape(pass, path(), "output gradient", output_gradient,
                {input.steps(), input.batch(), options_.width});
  if (frozen()) return {};
  pass.state().kernels().embed_backward(
      pass.state().arena,
      {rows_of(input), options_.symbols, options_.width, input.values.data<std::int32_t>()},
      output_gradient.data(), parameters()[0].gradient.data());
  return {};
}

Dropout::Dropout(const Options& options) : options_(options) {
  internal::require_rate("Dropout's rate", options.rate);
}

Sequences Dropout::forward(Pass& pass, const Sequences& input) {
  lengths_ = input.lengths;
  return {drop(pass, path(), options_, input), input.lengths};
}

Tensor Dropout::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  return wants_input_gradient ? drop(pass, path(), options_, {output_gradient, lengths_}) : Tensor();
}

Sequences detail::Pooling::forward(Pass& pass, const Sequences& input) {
  require_features(pass, path(), input, 0);
  PassState& state = pass.state();
  const int reversed = std::exchange(state.reversed_features, 0);
  if (!mean_ && reversed < 0) {
    throw InvalidArgument(concat("layer ", path(), " follows a Concat of bidirectional layers; ",
                                 "put a FinalState into each branch instead"));
  }
  shape_ = input.values.shape();
  lengths_ = input.lengths;
  split_ = input.features() - reversed;
  const Tensor output = pass.tensor(shape_.with(0, 1));
  state.kernels().pool(state.arena, pooling_of(mean_, shape_, lengths_, split_), input.values.data(),
                       output.data());
  return {output};
}

Tensor detail::Pooling::backward(Pass& pass, const Tensor& output_gradient, bool wants_input_gradient) {
  require_forward(pass, path(), shape_.rank() > 0);
  require_shape(pass, path(), "output gradient", output_gradient, shape_.with(0, 1));
  if (!wants_input_gradient) return {};
  Tensor gradient = pass.tensor(shape_);
  pass.state().kernels().pool_backward(pass.state().arena, pooling_of(mean_, shape_, lengths_, split_),
                                       output_gradient.data(), gradient.data());
  return gradient;
}

Spelling::Spelling(const Options& options) : options_(options) {
  adopt(std::make_unique<Embedding>(Embedding::Options{options.symbols, options.embedding, 1}))
      .set_name("embedding");
  adopt(std::make_unique<Lstm>(
            Lstm::Options{.input = options.embedding, .hidden = options.hidden, .bidirectional = true}))
      .set_name("lstm");
  adopt(std::make_unique<FinalState>()).set_name("final");
}

Sequences Spelling::forward(Pass& pass, const Sequences& input) {
  require_ids(pass, path(), input, 3);
  PassState& state = pass.state();
  state.expect_ids(input, -1, options_.symbols, "letter");
  const internal::Rows rows = rows_of(input);
  Sequences words{pass.tensor({input.features(), rows.count()}, DType::int32),
                  pass.tensor({rows.count()}, DType::int32)};
  state.kernels().unfold_spellings(state.arena, rows, input.features(), input.values.data<std::int32_t>(),
                                   words.values.data<std::int32_t>(), words.lengths.data<std::int32_t>());
  for (const auto& layer : children()) words = layer->forward(pass, words);
  return {words.values.reshaped({rows.steps, rows.batch, words.features()}), input.lengths};
}

Tensor Spelling::backward(Pass& pass, const Tensor& output_gradient, bool /*wants_input_gradient*/) {
  const Shape& shape = output_gradient.shape();
  Tensor gradient = output_gradient.reshaped({1, shape[0] * shape[1], shape[2]});
  for (auto layer = children().rbegin(); layer != children().rend() && learns(); ++layer) {
    gradient = (*layer)->backward(pass, gradient, true);
  }
  return {};
}

}  // namespace trainer
