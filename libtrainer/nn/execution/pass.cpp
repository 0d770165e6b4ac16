#include <trainer/detail/messages.hpp>
#include <trainer/pass.hpp>

#include "internal/pass_state.hpp"

namespace trainer {

bool Pass::training() const { return state_.mode == Mode::train; }
bool Pass::planning() const { return state_.arena.planning(); }
const Batch& Pass::batch() const { return state_.batch; }
Stream Pass::stream() const { return state_.backend.stream(); }

Tensor Pass::tensor(const Shape& shape, DType dtype) const {
  Tensor made(state_.arena.take_bytes(4 * shape.elements(), Use::activations), shape, dtype,
              state_.backend.location());
  // The facts about whatever lay there before end with it.
  const auto* first = static_cast<const float*>(made.address());
  std::erase_if(state_.reversed_values,
                [&](const auto& old) { return old.first < first + made.size() && first < old.end; });
  return made;
}

void Pass::copy(const Tensor& from, const Tensor& to) const {
  const Location here = state_.backend.location();
  require(from.size() == to.size() && from.dtype() == to.dtype() && from.location() == here &&
              to.location() == here,
          "a pass copies only between tensors of one size and type in the context's ", "memory, not ",
          from.shape(), " to ", to.shape());
  if (!planning() && from.size() > 0) state_.backend.copy(to.address(), from.address(), from.bytes());
  if (from.shape() == to.shape()) state_.set_reversed({to}, state_.reversed({from}));
}

namespace internal {

void PassState::expect_ids(const Sequences& ids, int lowest, int limit, std::string_view noun) {
  if (!arena.planning()) return;
  Demands::Ids demand{.lowest = lowest, .limit = limit, .noun = std::string(noun)};
  for (const auto& [name, field] : batch.fields()) {
    const std::string& given = name == "target" ? target_field : name;
    if (field.values.address() == ids.values.address()) demand.field = given;
    if (ids.lengths && field.lengths.address() == ids.lengths.address()) demand.lengths_field = given;
  }
  demand.has_computed_lengths = ids.lengths && demand.lengths_field.empty();
  if (!demand.field.empty()) demands.ids.push_back(demand);
}

void PassState::zero(const Tensor& tensor) const {
  if (!arena.planning() && tensor.size() > 0) backend.zero(tensor.address(), tensor.bytes());
}

DropoutMask PassState::mask(const Layer& layer, float rate, bool per_sequence) {
  const int earlier = runs[&layer].count;
  const std::uint64_t site = hash_name(earlier == 0 ? layer.path() : concat(layer.path(), '#', earlier));
  return {inputs, site, mode == Mode::train ? rate : 0,
          per_sequence ? DropoutMask::Scope::sequence : DropoutMask::Scope::step};
}

void PassState::record(const Layer& layer, const Shape& output, std::shared_ptr<void> kept) {
  Runs& own = runs[&layer];
  own.open.push_back({output, std::move(kept)});
  if (++own.count > 1) gradients_ready = nullptr;  // one backward no longer finishes a layer's gradients
}

std::shared_ptr<void> PassState::take_record(const Layer& layer, const Tensor& output_gradient) {
  std::vector<Record>& open = runs[&layer].open;
  require(mode == Mode::train && !open.empty(), "backward of layer ", layer.path(),
          " must follow its forward, in Mode::train");
  if (output_gradient)
    require_shape(Pass(*this), layer.path(), "output gradient", output_gradient, open.back().output);
  std::shared_ptr<void> kept = std::move(open.back().kept);
  open.pop_back();
  return kept;
}

void PassState::forget(const Layer& layer) {
  if (std::vector<Record>& open = runs[&layer].open; !open.empty()) open.pop_back();
  for (const auto& child : layer.children()) forget(*child);
}

int PassState::reversed(const Sequences& value) const {
  const auto* at = static_cast<const float*>(value.values.address());
  for (const Reversed& known : reversed_values) {
    if (known.first <= at && at < known.end && known.width == value.features()) return known.features;
  }
  return 0;
}

void PassState::set_reversed(const Sequences& value, int features) {
  const auto* first = static_cast<const float*>(value.values.address());
  if (features == reversed(value)) return;
  reversed_values.insert(reversed_values.begin(),
                         {first, first + value.values.size(), value.features(), features});
}

std::uint64_t hash_name(std::string_view name) {
  std::uint64_t key = 0;
  for (const char letter : name) key = mix(key, static_cast<unsigned char>(letter));
  return key;
}

void require_size(std::string_view option, int size, int lowest) {
  require_range(option, size, lowest, 1 << 24);
}

void require_rate(std::string_view option, float rate) {
  require(rate >= 0 && rate < 1, option, " must be at least 0 and below 1, not ", rate);
}

void require_within_bounds(std::string_view layer_path, const Rows& rows, int max_batch) {
  if (rows.batch <= max_batch) return;
  const std::string excess =
      max_batch == 0 ? concat("can't index a sequence of ", rows.steps, " steps; cut it into shorter ones")
                     : concat("can index ", max_batch, " sequences of ", rows.steps, " steps at once, not ",
                              rows.batch, "; run the batch in parts");
  throw TooManySequences(concat("layer ", layer_path, " ", excess),
                         static_cast<double>(max_batch) / rows.batch);
}

void require_features(const Pass& pass, std::string_view layer_path, const Sequences& input, int features) {
  const Tensor& values = input.values;
  require(values, "layer ", layer_path, " has no input: the batch has no field \"input\"");
  require(values.dtype() == DType::float32, "layer ", layer_path,
          " takes float features, not ids; put an Embedding first");
  require_shape(pass, layer_path, "input", values,
                {input.steps(), input.batch(), features > 0 ? features : input.features()});
  const Tensor& lengths = input.lengths;
  require(values.size() != 0 && (!lengths || (lengths.shape() == Shape{input.batch()} &&
                                              lengths.location() == values.location())),
          "layer ", layer_path, " needs an input that is not empty, with lengths of shape [", input.batch(),
          "] in the same memory");
  require_within_bounds(layer_path, rows_of(input), max_grid_rows / input.steps());
}

void require_shape(const Pass& pass, std::string_view layer_path, std::string_view what, const Tensor& tensor,
                   const Shape& shape) {
  require(tensor.shape() == shape && tensor.dtype() == DType::float32, "the ", what, " of layer ", layer_path,
          " must be float ", shape, ", not ", tensor.dtype() == DType::int32 ? "int32 " : "", tensor.shape());
  require(tensor.location() == pass.state().backend.location(), "the ", what, " of layer ", layer_path,
          " must lie in the context's memory; Context::upload puts it there");
}

void require_input(const Pass& pass, const Layer& layer, const Sequences& input, int features) {
  PassState::model_of(layer);
  require_features(pass, layer.path(), input, features);
}

void require_ids(const Pass& pass, const Layer& layer, const Sequences& input, int rank) {
  const Tensor& ids = input.values;
  require(ids.dtype() == DType::int32 && ids.shape().rank() == rank &&
              ids.location() == pass.state().backend.location(),
          "layer ", layer.path(), " takes int32 ids [steps, batch", rank == 3 ? ", letters" : "",
          "] from the batch, not ", name_of(ids.dtype()), ids.shape());
  if (ids.size() > 0) require_within_bounds(layer.path(), rows_of(input), max_grid_rows / input.steps());
}

}  // namespace internal
}  // namespace trainer
