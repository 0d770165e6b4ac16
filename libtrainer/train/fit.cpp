#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

#include <trainer/detail/messages.hpp>
#include <trainer/training.hpp>

#include "internal/context_state.hpp"
#include "internal/feeder.hpp"
#include "internal/padding_buckets.hpp"
#include "internal/run_folder.hpp"
#include "internal/schedule.hpp"
#include "internal/trainer_state.hpp"

namespace trainer {
namespace {

using internal::TrainingState;

constexpr double seconds_between_looks = 0.2;
constexpr std::size_t steps_per_timing = 8;
/// An epoch is wild if most of its steps were skipped, or if its loss is this many times the first step's.
constexpr double wild_loss_ratio = 1000;
constexpr int wild_epochs_to_diverge = 3;
/// Weights are sound if any of the epoch's last few batches has a loss that is not wild, since one may be
/// odd.
constexpr std::size_t trial_batches = 3;

void check(const FitOptions& options) {
  require(options.epochs >= 1, "epochs must be at least 1, not ", options.epochs);
  require(options.batch_size >= 1, "the batch size must be at least 1, not ", options.batch_size);
  require(options.patience >= 0, "patience must be 0 or more, not ", options.patience);
  require(options.checkpoint_seconds >= 0, "checkpoint_seconds must be 0 or more, not ",
          options.checkpoint_seconds);
  require(!options.resume || !options.folder.empty(), "resuming needs the folder of the earlier run");
  require(options.higher_is_better || options.monitor == "loss" || options.monitor == "accuracy",
          "set higher_is_better to say which way the monitored metric \"", options.monitor, "\" improves");
  internal::check_schedule(options.schedule);
}

Metrics metrics_of(const auto& totals) {
  Metrics metrics{{"loss", totals.loss / totals.count}};
  if (totals.correct > 0) metrics.set("accuracy", totals.correct / totals.count);
  return metrics;
}

class Fit {
 public:
  Fit(Trainer& trainer, Dataset& data, const FitOptions& options)
      : trainer_(trainer), context_(trainer.model().context()), data_(data), options_(options) {
    start_epoch();
    feeder_.try_again();
    trainer.reserve(data.deferred_largest());
    TrainingState running = trainer.state().read_running();
    running.totals = {};
    running.uncounted = running.miscounted = 0;
    running.skipped_in_a_row = 0;
    trainer.state().write_running(running);
    state_.first_step = trainer.steps();
    state_.skipped_before_epoch = running.skipped;
    state_.best_weights = context_.download(weights());
    const bool leads = parallel_ == nullptr || parallel_->group().rank() == 0;
    if (leads && !options.folder.empty()) folder_.emplace(trainer.state(), data, options, state_);
    if (parallel_ != nullptr) join_ranks();
    if (context_.location() == Location::device) shapes_ = {data, epoch_of(0)};
    status_.valid = state_.valid_metrics;
    seconds_before_ = state_.seconds;
    last_save_ = last_look_ = seconds();
    warm_epoch_ = state_.epochs_done + (options.epochs - state_.epochs_done - 1) / 10 + 1;
    warm_ = memory_usage(context_);
  }

  FitResult run() {
    bool cancelled = false;
    try {
      while (!cancelled && state_.epochs_done < options_.epochs && !out_of_patience()) cancelled = !epoch();
      if (!cancelled && state_.wild_epochs > 0) diverge();
    } catch (const Diverged&) {
      context_.copy(state_.best_weights, weights());
      if (folder_) folder_->save_model();
      on_any_rank(true);  // the first rank to end would end the job, so all wait for that save
      throw;
    }
    save();
    if (!cancelled) context_.copy(state_.best_weights, weights());
    // What validation carried is no start for a prediction.
    for (const auto& carried : trainer_.model().state().carried) {
      if (carried.mode == Mode::infer) context_.copy(Tensor(carried.state.shape()), carried.state);
    }
    return {state_.epochs_done,
            state_.best_epoch,
            state_.train_metrics,
            validates() && options_.keep_best ? state_.best_metrics : state_.valid_metrics,
            trainer_.state().read_running().skipped,
            cancelled,
            memory_figures(memory_usage(context_), warm_),
            status_.data_wait};
  }

 private:
  const Tensor& weights() const { return trainer_.model().state().values; }
  bool validates() const { return options_.validate || options_.validation != nullptr; }
  bool shuffles_ahead() const {
    return !validates() && !options_.on_epoch && dynamic_cast<const Examples*>(&data_) != nullptr;
  }
  /// Ranks that differ would end up waiting for each other, or silently train on a mixture.
  void join_ranks() {
    const Schedule& schedule = options_.schedule;
    parallel_->require_same(
        "epochs, batch size, patience or schedule",
        concat(options_.epochs, ' ', options_.batch_size, ' ', options_.patience, ' ',
               validates() ? options_.monitor : "", ' ', static_cast<int>(schedule.kind), ' ',
               schedule.warmup, ' ', schedule.plateau_epochs, ' ', schedule.plateau_factor));
    parallel_->require_same("training data",
                            concat(internal::fingerprint(data_, options_.batch_size, context_)));
    internal::share_progress(trainer_.state(), state_);
  }
  /// Ranks hold the same numbers, but have clocks and signals of their own.
  bool on_any_rank(bool holds) const { return parallel_ != nullptr ? parallel_->group().any(holds) : holds; }
  bool is_cancelled() const { return options_.cancel != nullptr && options_.cancel->load(); }
  bool out_of_patience() const {
    return options_.patience > 0 && state_.epochs_done - state_.improved_epoch >= options_.patience;
  }
  double seconds() const {
    return seconds_before_ + std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  /// In epochs.
  double position(double batches) const { return state_.epochs_done + batches / status_.batches; }

  double rate_of(std::size_t batch) const {
    const double middle = position(static_cast<double>(batch) + 0.5);
    return trainer_.rate() *
           internal::rate_factor(options_.schedule, middle, options_.epochs, state_.plateaus);
  }

  Epoch epoch_of(int epochs_done) const {
    const std::uint64_t run = internal::mix(trainer_.model().options().seed, state_.first_step);
    return {options_.batch_size, true, internal::mix(run, epochs_done)};
  }

  void start_epoch() {
    status_.batches = data_.start(epoch_of(state_.epochs_done));
    require(status_.batches != 0, "the training data is empty");
    status_.epoch = state_.epochs_done + 1;
    status_.epochs = options_.epochs;
    epoch_start_ = seconds();
    epoch_sequences_ = 0;
  }

  /// False if it was cancelled.
  bool epoch() {
    start_epoch();
    if (first_position_ < 0) first_position_ = position(state_.batches_done);
    while (state_.batches_done < status_.batches) {
      if (on_any_rank(is_cancelled())) return false;
      step();
      if (on_any_rank(seconds() - last_look_ >= seconds_between_looks)) look();
      if (seconds() - last_save_ >= options_.checkpoint_seconds && state_.wild_epochs == 0) save();
    }
    return end_epoch();
  }

  /// Returns the batch's size.
  int run_batch(std::size_t index, float rate) {
    const bool first_or_last = trainer_.steps() == state_.first_step || index + 1 == status_.batches;
    const Batch batch = data_.deferred_batch(index);
    const Batch padded = shapes_.pad(batch, first_or_last);
    try {
      trainer_.state().step(padded, rate);
    } catch (const InvalidArgument&) {
      // Padding can part two fields that a layer such as a strided convolution ties together.
      const auto steps = [](const Batch::Field& field) { return field.second.steps(); };
      if (std::ranges::equal(batch.fields(), padded.fields(), {}, steps, steps)) throw;
      trainer_.state().step(batch, rate);
    }
    return batch.size();
  }

  void step() {
    const bool is_timed =
        state_.batches_done % steps_per_timing == std::min(steps_per_timing, status_.batches) / 2;
    if (is_timed) feeder_.time_next_batch();
    status_.rate = rate_of(state_.batches_done);
    epoch_sequences_ += run_batch(state_.batches_done, static_cast<float>(status_.rate));
    if (is_timed) feeder_.end_timing();
    ++trainer_.state().steps;
    ++state_.batches_done;
    if (trainer_.steps() == state_.first_step + 1 ||
        std::isnan(state_.first_loss)) {  // it may have had no targets
      state_.first_loss = metrics_of(trainer_.state().read_running().totals)["loss"];
    }
  }

  /// Waits for the device. It leaves the totals there, so that they don't depend on when it looked.
  void look() {
    const TrainingState running = trainer_.state().read_running();
    internal::refuse_divergence(running);
    status_.memory = memory_usage(context_);
    update_status(metrics_of(running.totals), running.skipped);
    last_look_ = status_.seconds;
    if (options_.on_progress) options_.on_progress(status_);
  }

  void update_status(Metrics train, std::int64_t skipped) {
    const double now = position(state_.batches_done);
    status_.batch = state_.batches_done;
    status_.train = std::move(train);
    status_.skipped = skipped;
    status_.best_epoch = state_.best_epoch;
    status_.seconds = seconds();
    status_.sequences_per_second = epoch_sequences_ / (status_.seconds - epoch_start_);
    status_.seconds_left = now > first_position_ ? (status_.seconds - seconds_before_) *
                                                       (options_.epochs - now) / (now - first_position_)
                                                 : 0;
  }

  Metrics validate() {
    if (options_.validate) return options_.validate();
    Totals sum;
    const std::size_t batches = options_.validation->start({.batch_size = options_.batch_size});
    for (std::size_t index = 0; index < batches; ++index) {
      if (is_cancelled()) return {};
      const Totals totals = trainer_.evaluate(options_.validation->deferred_batch(index)).totals;
      sum = {sum.loss + totals.loss, sum.count + totals.count, sum.correct + totals.correct};
    }
    require(sum.count != 0, "the validation data has no targets");
    Metrics metrics = metrics_of(sum);
    if (options_.monitor == "accuracy") metrics.set("accuracy", sum.accuracy());
    return metrics;
  }

  /// False if it was cancelled. What it carried is then undone, since a resumed run validates anew.
  bool validate_unless_cancelled() {
    const auto& carried = trainer_.model().state().carried;
    std::vector<Tensor> before;
    for (std::size_t i = 0; options_.cancel != nullptr && i < carried.size(); ++i)
      before.push_back(context_.download(carried[i].state));
    Metrics metrics = is_cancelled() ? Metrics() : validate();
    if (on_any_rank(metrics.empty() && is_cancelled())) {
      for (std::size_t i = 0; i < before.size(); ++i) context_.copy(before[i], carried[i].state);
      return false;
    }
    if (parallel_ != nullptr) parallel_->share(metrics);  // unlike devices round differently
    status_.valid = std::move(metrics);
    return true;
  }

  bool is_tame(double loss) const {
    return loss < wild_loss_ratio * std::fmax(std::abs(state_.first_loss), 1);
  }

  /// The losses of an epoch's steps say nothing about its last update, so that is tried on some batches.
  bool weights_are_sound() {
    if (validates() || shuffles_ahead()) data_.start(epoch_of(state_.epochs_done));  // it may have moved on
    bool counted = false;
    for (std::size_t back = 1; back <= std::min(trial_batches, status_.batches); ++back) {
      run_batch(status_.batches - back, internal::trial_rate);
      const internal::LossTotals trial = trainer_.state().read_running().trial;
      if (trial.count > 0 && is_tame(trial.loss / trial.count)) return true;
      counted = counted || trial.count != 0;
    }
    return !counted;
  }

  bool is_wild(const TrainingState& running) {
    const std::int64_t skipped = running.skipped - state_.skipped_before_epoch;
    if (2 * skipped > static_cast<std::int64_t>(status_.batches) || !is_tame(status_.train["loss"]))
      return true;
    if (const double* valid_loss = status_.valid.find("loss")) {
      if (is_tame(*valid_loss)) return false;
      if (std::isinf(*valid_loss) || !weights_are_sound()) return true;
      if (!std::isnan(*valid_loss)) return false;
      throw InvalidArgument(
          "the validation loss is NaN, though training goes well: the validation data has no target that the "
          "model knows, or holds NaN; give it other or more examples");
    }
    // A trial costs a step, so before the last epoch it is spared where the last update was too small to do
    // harm.
    const bool is_sgd = trainer_.state().optimizer.kind == detail::OptimizerSettings::Kind::sgd;
    const bool was_small = is_sgd ? status_.rate * running.gradient_norm < 1 : status_.rate < 0.1;
    return (!was_small || state_.epochs_done + 1 == options_.epochs) && !weights_are_sound();
  }

  bool improves(const Metrics& metrics, const std::string& monitor, bool higher_is_better) const {
    require(metrics.find(monitor) != nullptr, "validation gives no metric \"", monitor, "\" to monitor");
    const double now = metrics[monitor];
    const double best = state_.best_metrics[monitor];
    if (now == best) return metrics["loss"] < state_.best_metrics["loss"];
    return std::isnan(best) || (higher_is_better ? now > best : now < best);
  }

  /// False if it was cancelled, which leaves the epoch with all of its steps done.
  bool end_epoch() {
    // Reading the memory takes the host a while, and the device still has steps to work on.
    if (folder_ || options_.on_epoch) status_.memory = memory_usage(context_);
    // So does shuffling, which Examples don't do twice. Validation or a callback might use the data first.
    if (shuffles_ahead() && state_.epochs_done + 1 < options_.epochs)
      data_.start(epoch_of(state_.epochs_done + 1));
    const TrainingState running = trainer_.state().read_running();
    internal::refuse_divergence(running);
    internal::refuse_miscounting(running);
    require(running.totals.count != 0 || running.skipped != state_.skipped_before_epoch,
            "the training data has no targets");
    status_.rate = rate_of(status_.batches - 1);
    update_status(metrics_of(running.totals), running.skipped);
    status_.data_wait = feeder_.take_wait_share();
    if (validates() && !validate_unless_cancelled()) return false;

    const bool wild = is_wild(running);
    const bool improved =
        !wild && (validates() ? improves(status_.valid, options_.monitor, internal::prefers_higher(options_))
                              : improves(status_.train, "loss", false));
    trainer_.state().clear_totals();
    state_.skipped_before_epoch = running.skipped;
    state_.train_metrics = status_.train;
    state_.valid_metrics = status_.valid;
    state_.batches_done = 0;
    ++state_.epochs_done;
    state_.wild_epochs = wild ? state_.wild_epochs + 1 : 0;
    if (improved) {
      state_.improved_epoch = state_.epochs_done;
      state_.best_metrics = validates() ? status_.valid : status_.train;
    } else if ((state_.epochs_done - state_.improved_epoch) % options_.schedule.plateau_epochs == 0) {
      ++state_.plateaus;
    }
    if (improved || (!wild && !(validates() && options_.keep_best))) {
      status_.best_epoch = state_.best_epoch = state_.epochs_done;
      context_.copy(weights(), state_.best_weights);
    }

    status_.seconds = seconds();
    if (folder_) folder_->record(status_);
    if (options_.on_epoch) options_.on_epoch(status_);
    if (state_.wild_epochs >= wild_epochs_to_diverge) diverge();
    // An early first save shows that saving works, and puts what it costs in memory into the warm-up.
    if (!saved_ && !wild && state_.epochs_done < options_.epochs) save();
    if (state_.epochs_done <= warm_epoch_) warm_ = memory_usage(context_);
    return true;
  }

  [[noreturn]] void diverge() const {
    throw Diverged(concat("the loss was not finite, or a thousand times its first value, in epoch ",
                          state_.epochs_done,
                          "; lower the learning rate, clip gradients, or look for NaN in the data"));
  }

  void save() {
    if (!folder_) return;
    state_.seconds = seconds();
    folder_->save_checkpoint();
    folder_->save_model();
    last_save_ = seconds();
    saved_ = true;
  }

  Trainer& trainer_;
  const Context& context_;
  internal::Feeder& feeder_ = context_.state().feeder();
  Dataset& data_;
  const FitOptions& options_;
  const internal::DataParallel* parallel_ = trainer_.state().parallel.get();
  internal::FitState state_;
  FitStatus status_;
  internal::PaddingBuckets shapes_;
  std::optional<internal::RunFolder> folder_;

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double seconds_before_ = 0;
  double first_position_ = -1;
  double epoch_start_ = 0;
  double epoch_sequences_ = 0;
  double last_look_ = 0;
  double last_save_ = 0;
  bool saved_ = false;
  int warm_epoch_ = 0;
  MemoryUsage warm_;
};

}  // namespace

FitResult Trainer::fit(Dataset& data, const FitOptions& options) {
  check(options);
  return Fit(*this, data, options).run();
}

}  // namespace trainer
