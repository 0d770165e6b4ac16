#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

#include <trainer/custom.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/training.hpp>

#include "internal/carried_guard.hpp"
#include "internal/context_state.hpp"
#include "internal/registry.hpp"
#include "internal/trainer_state.hpp"

namespace trainer {
namespace {

using internal::TrainingState;

// Gradients are those of the summed loss, so this is a few hundred thousand in terms of the mean.
constexpr float first_loss_scale = 128;
constexpr int skipped_steps_to_diverge = 50;

/// That of a Trainer that only applies its optimizer.
struct NoLoss final : CustomLoss {
  void compute(const Arguments& /*arguments*/) override {}
};

void require_loss(const Loss& loss) {
  require(typeid(loss) != typeid(NoLoss), "this Trainer was made without a loss, so it can only update()");
}

Tensor view_of(const TrainingState& state) {
  return Tensor::view(reinterpret_cast<const std::int32_t*>(&state), {sizeof state / 4});
}

}  // namespace

namespace internal {

void refuse_divergence(const TrainingState& running) {
  require<Diverged>(running.skipped_in_a_row < skipped_steps_to_diverge,
                    "the loss or its gradient was not finite in the last ", running.skipped_in_a_row,
                    " steps; lower the learning rate, clip gradients, or look for NaN in the data");
}

void refuse_miscounting(const TrainingState& running) {
  require(running.totals.count != 0 || running.miscounted == 0,
          "the loss gave values or gradients but counted no target, so nothing was trained; it must give "
          "each term the number of targets that it is the sum over");
}

TrainerState::TrainerState(Model trained, std::shared_ptr<Loss> lowered, const Optimizer& chosen,
                           const TrainerOptions& given)
    : model(std::move(trained)),
      loss(std::move(lowered)),
      optimizer(chosen.state()),
      options(given),
      rate(optimizer.rate),
      accumulate(model.state(), Mode::train, without_results([this](Pass& pass) { queue_gradients(pass); }),
                 Capture::at_once),
      conclude(model.state(), Mode::train, without_results([this](Pass& pass) {
                 queue_gradients(pass);
                 queue_update(pass);
               }),
               Capture::at_once),
      evaluation(model.state(), Mode::infer,
                 [this](Pass& pass) {
                   require_loss(*loss);
                   head_totals.offer(pass);
                   const Sequences output = model.state().forward(pass);
                   return std::vector{output.values, loss->evaluate(pass, output).terms};
                 }),
      update_alone(model.state(), Mode::train,
                   without_results([this](Pass& pass) { apply_given_gradients(pass); })),
      head_totals(model, loss.get()) {
  require(loss, "a Trainer needs a loss");
  const Loss& chosen_loss = *loss;
  const auto is_that = [&](const LossType& type) { return *type.type == typeid(chosen_loss); };
  if (std::ranges::none_of(Registry::get().losses, is_that) &&
      dynamic_cast<const CustomLoss*>(loss.get()) == nullptr)
    model.state().runs_unguarded_code = true;
  require(std::isfinite(options.clip) && options.clip >= 0, "clip must be 0 or more, not ", options.clip);
  model.state().build();
  const auto zeros = [&](const Shape& shape, DType dtype) {
    return model.context().tensor(shape, dtype, Use::optimizer_state);
  };
  first_moments = zeros(model.state().values.shape(), DType::float32);
  if (optimizer.kind != detail::OptimizerSettings::Kind::sgd)
    second_moments = zeros(first_moments.shape(), DType::float32);
  missed = {model.state(), std::vector<std::int64_t>(model.state().entries.size()), 0};
  running = zeros({sizeof(TrainingState) / 4}, DType::int32);
  write_running({.loss_scale = model.precision() == Precision::fp16 ? first_loss_scale : 1});
  if (const auto& group = model.context().options().group)
    parallel = std::make_unique<DataParallel>(*this, *group);
}

TrainingState TrainerState::read_running() const {
  TrainingState state;
  model.context().copy(running, view_of(state));
  return state;
}

void TrainerState::write_running(const TrainingState& state) const {
  model.context().copy(view_of(state), running);
}

void TrainerState::apply_given_gradients(Pass& pass) {
  pass.state().run(op::AddTerms{static_cast<const LossTerm*>(pass.batch()["input"].values.address()), 1,
                                &on_device()->step});
  queue_update(pass, /*scaled=*/false);
}

void TrainerState::queue_gradients(Pass& pass) {
  require_loss(*loss);
  head_totals.offer(pass);
  pass.state().loss_scale = &on_device()->loss_scale;
  LossResult result = loss->evaluate(pass, model.state().forward(pass));
  pass.state().run(op::AddTerms{static_cast<const LossTerm*>(result.terms.address()),
                                result.terms.shape().elements() / 3, &on_device()->step});
  result.terms = {};
  model.layers().backward(pass, result.gradient, false);
}

void TrainerState::clear_totals() {
  head_totals.warn_of_idle_heads();
  Backend& backend = model.context().state().backend();
  backend.zero(&on_device()->totals, sizeof on_device()->totals);
  backend.zero(&on_device()->uncounted, sizeof on_device()->uncounted + sizeof on_device()->miscounted);
}

void TrainerState::note_frozen_layers() {
  if (missed.matches(model.state())) return;
  const std::int64_t updates = read_running().updates;
  missed = {model.state(), missed.after(updates), updates};
  ++model.state().revision;
}

void TrainerState::queue_update(Pass& pass, bool scaled) {
  const UpdateRule rule{static_cast<UpdateRule::Kind>(optimizer.kind),
                        static_cast<float>(optimizer.beta1),
                        static_cast<float>(optimizer.beta2),
                        static_cast<float>(optimizer.epsilon),
                        static_cast<float>(optimizer.weight_decay),
                        static_cast<float>(options.clip),
                        scaled && model.precision() == Precision::fp16,
                        scaled};
  const std::vector<TrainedRange> trainable = missed.trained(model.state(), sparse_updates);
  require(!trainable.empty(), "the model has nothing to train: no parameter, or all are frozen");
  pass.state().run(Update{rule, trainable, model.state().values.data(), model.state().gradients.data(),
                          first_moments.data(), second_moments.data(), pass.state().inputs, on_device()});
}

std::vector<BatchPart> TrainerState::parts_of(const Batch& batch) {
  note_frozen_layers();
  const auto [begin, end] = parallel ? parallel->share_of(batch) : std::pair(0, batch.size());
  std::vector<BatchPart> parts = conclude.parts_by_length(batch, largest_part);
  const bool cut = !parts.empty();
  if (!cut) append_slices({batch, begin, end - begin}, part_size(batch), parts);
  for (BatchPart& part : parts) {
    const int part_end = std::min(part.first + part.count, end);
    part.first = std::max(part.first, begin);
    part.count = part_end - part.first;
  }
  std::erase_if(parts, [](const BatchPart& part) { return part.count <= 0; });
  // A rank that runs only some of the steps, or nothing, must still refuse a batch that the others refuse.
  if (parallel && (cut || parts.empty())) conclude.check(batch, {.count = 1});
  return parts;
}

void TrainerState::step(const Batch& batch, float step_rate) {
  const std::vector<BatchPart> parts = parts_of(batch);
  if (parallel) parallel->align_once();
  head_totals.gather(batch, parts, parallel ? &parallel->group() : nullptr);
  const bool is_trial = step_rate == trial_rate;
  CarriedGuard guard(model.state(), is_trial || parallel || parts.size() > 1);
  try {
    if (parallel) {
      parallel->step(batch, parts, step_rate);
    } else {
      for (const BatchPart& part : parts) {
        Runner& runner = &part != &parts.back() ? accumulate : conclude;
        runner.run(part.batch, {steps, part.first, part.count, step_rate});
      }
    }
  } catch (const DeviceError&) {
    throw;  // the device takes no more work
  } catch (...) {
    // Half a step must not leak into the next.
    model.clear_gradients();
    model.context().state().backend().zero(&on_device()->step, sizeof(LossTotals));
    throw;
  }
  if (!is_trial) guard.keep();
}

int TrainerState::part_size(const Batch& batch) {
  const int ranks = parallel ? parallel->group().size() : 1;
  const int share = (batch.size() + ranks - 1) / ranks;
  const int most = largest_part > 0 ? std::min(largest_part, share) : share;
  const int part = conclude.sequences_that_fit(batch, most);
  const auto parts_of = [&](int size) { return (batch.size() + size - 1) / size; };
  if (parts_of(part) > parts_of(most)) {
    largest_part = part;
    model.context().log(LogLevel::info, concat("a batch of ", batch.size(), " ", conclude.why_split(batch),
                                               "; accumulating gradients over parts of ", part));
  }
  return part;
}

}  // namespace internal

Trainer::Trainer(Model model, std::shared_ptr<Loss> loss, const Optimizer& optimizer,
                 const TrainerOptions& options)
    : state_(
          std::make_unique<internal::TrainerState>(std::move(model), std::move(loss), optimizer, options)) {}
Trainer::Trainer(Model model, const Optimizer& optimizer, const TrainerOptions& options)
    : Trainer(std::move(model), NoLoss(), optimizer, options) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::step(const Batch& batch) {
  state_->step(batch, static_cast<float>(state_->rate));
  ++state_->steps;
}

void Trainer::update(double count) {
  require(!state_->parallel, "update() doesn't sum gradients over ranks; use step() with a loss");
  const float term[] = {0, static_cast<float>(count), 0};
  require(term[1] > 0 && std::isfinite(term[1]), "count must be positive, not ", count);
  state_->note_frozen_layers();
  try {
    state_->update_alone.run(Batch({Tensor::view(term, {1, 1, 3})}),
                             {.step = state_->steps, .rate = static_cast<float>(state_->rate)});
  } catch (const std::bad_alloc&) {
    // The count may have been added already, and the next call would add it again.
    model().context().state().backend().zero(&state_->on_device()->step, sizeof(internal::LossTotals));
    throw;
  }
  ++state_->steps;
}

Progress Trainer::take_progress() {
  const TrainingState running = state_->read_running();
  const Progress progress{{running.totals.loss, running.totals.count, running.totals.correct},
                          running.skipped,
                          running.gradient_norm,
                          running.loss_scale};
  if (running.uncounted > 0 && (running.totals.count == 0 || running.miscounted > 0)) {
    model().context().log(
        LogLevel::warning,
        concat(running.uncounted, " steps changed no weight, since the loss counted no target in them"));
  }
  state_->clear_totals();
  internal::refuse_divergence(running);
  internal::refuse_miscounting(running);
  return progress;
}

Evaluation Trainer::evaluate(const Batch& batch) {
  Evaluation result;
  Tensor terms;
  if (state_->head_totals.are_needed())
    state_->head_totals.gather(batch, state_->evaluation.parts_to_gather(batch), nullptr);
  state_->evaluation.run_and_gather(batch, [&](std::size_t index, const Shape& shape) {
    if (index == 0) return result.output = Tensor(shape);
    result.losses = Tensor({shape[0], shape[1]});
    return terms = Tensor(shape);
  });
  const auto* term = static_cast<const internal::LossTerm*>(terms.address());
  for (float& loss : result.losses.values()) {
    loss = term->loss;
    result.totals.loss += term->loss;
    result.totals.count += term->count;
    result.totals.correct += term->correct;
    ++term;
  }
  return result;
}

std::size_t Trainer::bytes_needed(const Batch& batch) { return state_->conclude.bytes_needed(batch, {}); }
void Trainer::reserve(const Batch& largest) { state_->parts_of(largest); }
const Model& Trainer::model() const { return state_->model; }
std::int64_t Trainer::steps() const { return state_->steps; }
double Trainer::rate() const { return state_->rate; }

void Trainer::set_rate(double rate) {
  require(std::isfinite(rate) && rate >= 0, "the learning rate must be 0 or more, not ", rate);
  state_->rate = rate;
}

}  // namespace trainer
