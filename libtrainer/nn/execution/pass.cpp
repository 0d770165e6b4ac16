#include <trainer/detail/concat.hpp>
#include <trainer/pass.hpp>

#include "internal/pass_state.hpp"

namespace trainer {

using detail::concat;

bool Pass::training() const { return state_.mode == Mode::train; }
bool Pass::planning() const { return state_.arena.planning(); }
const Batch& Pass::batch() const { return state_.batch; }
Stream Pass::stream() const { return state_.backend.stream(); }

Tensor Pass::tensor(const Shape& shape, DType dtype) const {
  return {state_.arena.take_bytes(4 * shape.elements(), Use::activations), shape, dtype,
          state_.backend.location()};
}

void Pass::copy(const Tensor& from, const Tensor& to) const {
  const Location here = state_.backend.location();
  if (from.size() != to.size() || from.dtype() != to.dtype() || from.location() != here ||
      to.location() != here) {
    throw InvalidArgument(concat("a pass copies only between tensors of one size and type in the context's ",
                                 "memory, not ", from.shape().to_string(), " to ", to.shape().to_string()));
  }
  if (!planning() && from.size() > 0) state_.backend.copy(to.address(), from.address(), from.bytes());
}

namespace internal {

void PassState::expect_ids(const Sequences& ids, int lowest, int limit, std::string_view noun) {
  if (!arena.planning()) return;
  Demands::Ids demand{.lowest = lowest, .limit = limit, .noun = std::string(noun)};
  for (const auto& [name, field] : batch.fields()) {
    if (field.values.address() == ids.values.address()) demand.field = name;
    if (ids.lengths && field.lengths.address() == ids.lengths.address()) demand.lengths_field = name;
  }
  if (!demand.field.empty() && (!ids.lengths || !demand.lengths_field.empty())) demands.ids.push_back(demand);
}

void PassState::zero(const Tensor& tensor) const {
  if (!arena.planning() && tensor.size() > 0) backend.zero(tensor.address(), tensor.bytes());
}

DropoutMask PassState::mask(std::string_view layer_path, float rate, DropoutMask::Scope scope) const {
  return {inputs, hash_name(layer_path), mode == Mode::train ? rate : 0, scope};
}

std::uint64_t hash_name(std::string_view name) {
  std::uint64_t key = 0;
  for (const char letter : name) key = mix(key, static_cast<unsigned char>(letter));
  return key;
}

void require_size(std::string_view option, int size) {
  constexpr int largest = 1 << 24;
  if (size < 1 || size > largest) {
    throw InvalidArgument(concat(option, " must be from 1 to ", largest, ", not ", size));
  }
}

void require_rate(std::string_view option, float rate) {
  if (!(rate >= 0 && rate < 1))
    throw InvalidArgument(concat(option, " must be at least 0 and below 1, not ", rate));
}

void require_features(const Pass& pass, std::string_view layer_path, const Sequences& input, int features) {
  const Tensor& values = input.values;
  if (!values)
    throw InvalidArgument(concat("layer ", layer_path, " has no input: the batch has no field \"input\""));
  if (values.dtype() != DType::float32) {
    throw InvalidArgument(
        concat("layer ", layer_path, " takes float features, not ids; put an Embedding first"));
  }
  require_shape(pass, layer_path, "input", values,
                {input.steps(), input.batch(), features > 0 ? features : input.features()});
  const Tensor& lengths = input.lengths;
  if (values.size() == 0 ||
      (lengths && (lengths.shape() != Shape{input.batch()} || lengths.location() != values.location()))) {
    throw InvalidArgument(concat("layer ", layer_path,
                                 " needs an input that is not empty, with lengths of shape [", input.batch(),
                                 "] in the same memory"));
  }
}

void require_shape(const Pass& pass, std::string_view layer_path, std::string_view what, const Tensor& tensor,
                   const Shape& shape) {
  if (tensor.shape() != shape || tensor.dtype() != DType::float32) {
    throw InvalidArgument(concat("the ", what, " of layer ", layer_path, " must be float ", shape.to_string(),
                                 ", not ", tensor.dtype() == DType::int32 ? "int32 " : "",
                                 tensor.shape().to_string()));
  }
  if (tensor.location() != pass.state().backend.location()) {
    throw InvalidArgument(concat("the ", what, " of layer ", layer_path,
                                 " must lie in the context's memory; Context::upload puts it there"));
  }
}

void require_forward(const Pass& pass, std::string_view layer_path, bool has_run) {
  if (!pass.training() || !has_run) {
    throw InvalidArgument(
        concat("backward of layer ", layer_path, " must follow its forward, in Mode::train"));
  }
}

}  // namespace internal
}  // namespace trainer
