#include "internal/data_parallel.hpp"

#include <algorithm>
#include <deque>
#include <typeinfo>
#include <utility>

#include <trainer/detail/messages.hpp>

#include "internal/context_state.hpp"
#include "internal/trainer_state.hpp"

namespace trainer::internal {
namespace {

// Below this many numbers, a sum costs little more than its latency, so it waits for the next layer's.
constexpr std::size_t smallest_segment = 1 << 15;

/// Whether backward may announce that gradients are done from here on.
bool starts_a_layer(const ModelState::Entry& entry) {
  const std::deque<Parameter>& all = entry.layer->parameters();
  const auto* stack = dynamic_cast<const Recurrent*>(entry.layer);
  const std::size_t per_layer = all.size() / (stack != nullptr ? stack->options().layers : 1);
  for (std::size_t first = 0; first < all.size(); first += per_layer) {
    if (&all[first] == entry.parameter) return true;
  }
  return false;
}

}  // namespace

DataParallel::DataParallel(TrainerState& trainer, Group group)
    : trainer_(trainer),
      group_(std::move(group)),
      last_part_(trainer.model.state(), Mode::train,
                 without_results([this](Pass& pass) { queue_gradients(pass); })),
      update_(trainer.model.state(), Mode::train,
              without_results([this](Pass& pass) { trainer_.queue_update(pass); })),
      no_batch_({Tensor({1, 1, 1})}) {}

void DataParallel::share(std::string& text) const {
  std::size_t size = text.size();
  share(size);
  text.resize(size);
  group_.communicator().broadcast(text.data(), size);
}

void DataParallel::share(Metrics& metrics) const {
  std::vector<Metrics::Entry> entries = metrics.entries();
  std::size_t size = entries.size();
  share(size);
  entries.resize(size);
  metrics = {};
  for (auto& [name, value] : entries) {
    share(name);
    share(value);
    metrics.set(name, value);
  }
}

void DataParallel::share_elements(const Tensor& tensor) const {
  if (tensor.size() == 0) return;
  const Context& context = trainer_.model.context();
  const Tensor on_host = tensor.location() == Location::host ? tensor : context.download(tensor);
  group_.communicator().broadcast(on_host.address(), on_host.bytes());
  if (tensor.location() != Location::host) context.copy(on_host, tensor);
}

void DataParallel::require_same(const char* what, const std::string& own) const {
  std::string leading = own;
  share(leading);
  require(!group_.any(leading != own), "the ranks differ in their ", what, "; give all of them the same");
}

void DataParallel::require_agreement() const {
  const Model& model = trainer_.model;
  std::string layers;
  for (const auto& entry : model.state().entries) {
    layers += concat(entry.name, entry.parameter->shape.to_string(), entry.layer->frozen() ? "frozen" : "",
                     entry.rows_in_use ? "sparse" : "");
  }
  for (const auto& [name, state] : model.carried_states()) layers += state.shape().to_string();
  const Adam& adam = trainer_.optimizer;
  require_same("kind of device", model.context().location() == Location::host ? "cpu" : "cuda");
  require_same("precision", std::string(to_string(model.precision())));
  require_same("layers", layers);
  const Loss& loss = *trainer_.loss;
  require_same("loss or its options, such as class weights", typeid(loss).name() + loss.options_as_text());
  require_same("seed", concat(model.options().seed));
  require_same("optimizer",
               concat(static_cast<int>(trainer_.optimizer.kind), ' ', adam.beta1, ' ', adam.beta2, ' ',
                      adam.epsilon, ' ', adam.weight_decay, ' ', trainer_.options.clip));
}

void DataParallel::align() {
  require_agreement();
  for (const Tensor& tensor :
       {trainer_.model.state().values, trainer_.first_moments, trainer_.second_moments, trainer_.running}) {
    share_elements(tensor);
  }
  carried_.clear();
  ModelState& model = trainer_.model.state();
  for (const ModelState::Carried& carried : model.carried) {
    share_elements(carried.state);
    if (carried.mode == Mode::train) carried_.push_back(carried.state);
  }
  const std::int64_t updates = trainer_.read_running().updates;
  std::vector<std::int64_t> missed = trainer_.missed.after(updates);
  for (std::int64_t& count : missed) share(count);
  trainer_.missed = {model, std::move(missed), updates};
  share(trainer_.sparse_updates);
  ++model.revision;  // plans have frozen those two
  share(trainer_.steps);
  share(trainer_.rate);
  cut_segments();
  if (reducer_) return;

  const Context& context = trainer_.model.context();
  Backend& backend = context.state().backend();
  backend.with_device([&] { reducer_ = backend.make_reducer(group_); });
  context.log(LogLevel::info, concat(group_.size(), group_.size() == 1 ? " rank sums " : " ranks sum ",
                                     "gradients through ", reducer_->description()));
}

void DataParallel::cut_segments() {
  const ModelState& model = trainer_.model.state();
  segments_.clear();
  bool is_open = false;
  for (auto entry = model.entries.rbegin(); entry != model.entries.rend(); ++entry) {
    if (entry->layer->frozen()) {
      is_open = false;
      continue;
    }
    Segment& segment = is_open ? segments_.back() : segments_.emplace_back();
    segment = {model.gradients.data() + entry->range.first, segment.count + entry->range.count};
    is_open = segment.count < smallest_segment || !starts_a_layer(*entry);
  }
  gradient_segments_ = segments_.size();
  segments_.push_back({&trainer_.on_device()->step, sizeof(LossTotals) / sizeof(double), true});
  for (const ModelState::Entry& entry : model.entries) {
    if (entry.rows_in_use) segments_.push_back({entry.rows_in_use.address(), entry.rows_in_use.size()});
  }
  for (const Tensor& state : carried_) segments_.push_back({state.address(), state.size()});
  revision_ = model.revision;
}

void DataParallel::queue_gradients(Pass& pass) {
  std::size_t next = 0;
  const auto announce = [&](const float* first) {
    for (; next < gradient_segments_ && segments_[next].data >= first; ++next) {
      if (!pass.planning()) reducer_->ready(next, segments_[next]);
    }
  };
  pass.state().gradients_ready = announce;
  trainer_.queue_gradients(pass);
  pass.state().gradients_ready = nullptr;
  announce(trainer_.model.state().gradients.data());
}

// The sum over ranks then gives each of them all streams, whatever the next batch's shares are.
void DataParallel::clear_streams_of_others(int first, int end) const {
  Backend& backend = trainer_.model.context().state().backend();
  for (const Tensor& state : carried_) {
    const Shape& shape = state.shape();
    // The last rank also speaks for the streams that this batch doesn't reach.
    const std::int64_t own_end = group_.rank() + 1 == group_.size() ? shape[1] : end;
    for (std::int64_t cell = 0; cell < shape[0]; ++cell) {
      float* streams = state.data() + cell * shape[1] * shape[2];
      if (first > 0) backend.zero(streams, sizeof(float) * first * shape[2]);
      if (own_end < shape[1])
        backend.zero(streams + own_end * shape[2], sizeof(float) * (shape[1] - own_end) * shape[2]);
    }
  }
}

std::pair<int, int> DataParallel::share_of(const Batch& batch) const {
  const auto boundary = [&](std::int64_t rank) {
    return static_cast<int>(rank * batch.size() / group_.size());
  };
  return {boundary(group_.rank()), boundary(group_.rank() + 1)};
}

void DataParallel::step(const Batch& batch, const std::vector<BatchPart>& parts, float rate) {
  if (revision_ != trainer_.model.state().revision) cut_segments();
  for (const BatchPart& part : parts) {
    Runner& runner = &part != &parts.back() ? trainer_.accumulate : last_part_;
    runner.run(part.batch, {trainer_.steps, part.first, part.count, rate});
  }
  const auto [begin, end] = share_of(batch);
  clear_streams_of_others(begin, end);
  trainer_.model.context().state().backend().with_device([&] {
    for (std::size_t index = parts.empty() ? 0 : gradient_segments_; index < segments_.size(); ++index) {
      reducer_->ready(index, segments_[index]);
    }
    reducer_->finish(segments_);
  });
  update_.run(no_batch_, {.step = trainer_.steps, .rate = rate});
}

}  // namespace trainer::internal
