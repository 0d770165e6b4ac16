#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

#include <trainer/detail/concat.hpp>
#include <trainer/training.hpp>

#include "internal/context_state.hpp"
#include "internal/feeder.hpp"
#include "internal/padding_buckets.hpp"
#include "internal/run_folder.hpp"
#include "internal/schedule.hpp"
#include "internal/trainer_state.hpp"

namespace trainer {
namespace {

using detail::concat;
using internal::TrainingState;

constexpr double seconds_between_looks = 0.2;
constexpr std::size_t steps_per_timing = 8;
/// An epoch is wild if most of its steps were skipped, or if its loss is this many times the first step's.
constexpr double wild_loss_ratio = 1000;
constexpr int wild_epochs_to_diverge = 3;

void check(const FitOptions& options) {
  const auto require = [](bool holds, const auto&... message) {
    if (!holds) throw InvalidArgument(concat(message...));
  };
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
    running.skipped_in_a_row = 0;
    trainer.state().write_running(running);
    state_.first_step = trainer.steps();
    state_.skipped_before_epoch = running.skipped;
    state_.best_weights = context_.download(weights());
    const bool leads = parallel_ == nullptr || parallel_->group().rank() == 0;
    if (leads && !options.folder.empty()) folder_.emplace(trainer.state(), data, options, state_);
    if (parallel_ != nullptr) join_ranks();
    if (context_.location() == Location::device) shapes_ = {data, epoch_of(0)};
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
    for (const auto& [name, state] : trainer_.model().carried_states()) {
      if (name.ends_with(".infer.h") || name.ends_with(".infer.c"))
        context_.copy(Tensor(state.shape()), state);
    }
    return {state_.epochs_done,
            state_.best_epoch,
            state_.train_metrics,
            validates() ? state_.best_metrics : Metrics(),
            trainer_.state().read_running().skipped,
            cancelled,
            memory_figures(memory_usage(context_), warm_),
            status_.data_wait};
  }

 private:
  const Tensor& weights() const { return trainer_.model().state().values; }
  bool validates() const { return options_.validate || options_.validation != nullptr; }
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
  bool out_of_patience() const {
    return options_.patience > 0 && state_.epochs_done - state_.improved_epoch >= options_.patience;
  }
  double seconds() const {
    return seconds_before_ + std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  /// In epochs.
  double position(double batches) const { return state_.epochs_done + batches / status_.batches; }

  Epoch epoch_of(int epochs_done) const {
    const std::uint64_t run = internal::mix(trainer_.model().options().seed, state_.first_step);
    return {options_.batch_size, true, internal::mix(run, epochs_done)};
  }

  void start_epoch() {
    status_.batches = data_.start(epoch_of(state_.epochs_done));
    if (status_.batches == 0) throw InvalidArgument("the training data is empty");
    status_.epoch = state_.epochs_done + 1;
    status_.epochs = options_.epochs;
    epoch_start_ = seconds();
    epoch_sequences_ = 0;
    epoch_steps_ = 0;
  }

  /// False if it was cancelled.
  bool epoch() {
    start_epoch();
    if (first_position_ < 0) first_position_ = position(state_.batches_done);
    while (state_.batches_done < status_.batches) {
      if (on_any_rank(options_.cancel != nullptr && options_.cancel->load())) return false;
      step();
      if (on_any_rank(seconds() - last_look_ >= seconds_between_looks)) look();
      if (seconds() - last_save_ >= options_.checkpoint_seconds && state_.wild_epochs == 0) save();
    }
    end_epoch();
    return true;
  }

  /// Padding can part two fields that a layer such as a strided convolution ties together.
  void step_on(const Batch& batch, const Batch& padded) {
    try {
      trainer_.step(padded);
    } catch (const InvalidArgument&) {
      const auto steps = [](const Batch::Field& field) { return field.second.steps(); };
      if (std::ranges::equal(batch.fields(), padded.fields(), {}, steps, steps)) throw;
      trainer_.step(batch);
    }
  }

  void step() {
    const bool first_or_last =
        trainer_.steps() == state_.first_step || state_.batches_done + 1 == status_.batches;
    if (state_.batches_done % steps_per_timing == std::min(steps_per_timing, status_.batches) / 2)
      feeder_.time_next_batch();
    const Batch batch = data_.deferred_batch(state_.batches_done);
    const double rate = trainer_.rate();
    const double middle = position(state_.batches_done + 0.5);
    status_.rate = rate * internal::rate_factor(options_.schedule, middle, options_.epochs, state_.plateaus);
    trainer_.set_rate(status_.rate);
    try {
      step_on(batch, shapes_.pad(batch, first_or_last));
    } catch (...) {
      trainer_.set_rate(rate);
      throw;
    }
    trainer_.set_rate(rate);
    ++state_.batches_done;
    ++epoch_steps_;
    epoch_sequences_ += batch.size();
    if (trainer_.steps() == state_.first_step + 1 ||
        std::isnan(state_.first_loss)) {  // it may have had no targets
      state_.first_loss = metrics_of(trainer_.state().read_running().totals)["loss"];
    }
  }

  /// Waits for the device. It leaves the totals there, so that they don't depend on when it looked.
  void look() {
    const TrainingState running = trainer_.state().read_running();
    internal::refuse_divergence(running);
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
    status_.memory = memory_usage(context_);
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
      const Totals totals = trainer_.evaluate(options_.validation->deferred_batch(index)).totals;
      sum = {sum.loss + totals.loss, sum.count + totals.count, sum.correct + totals.correct};
    }
    if (sum.count == 0) throw InvalidArgument("the validation data has no targets");
    Metrics metrics = metrics_of(sum);
    if (options_.monitor == "accuracy") metrics.set("accuracy", sum.accuracy());
    return metrics;
  }

  bool improves(const Metrics& metrics, const std::string& monitor, bool higher_is_better) const {
    if (metrics.find(monitor) == nullptr) {
      throw InvalidArgument(concat("validation gives no metric \"", monitor, "\" to monitor"));
    }
    const double now = metrics[monitor];
    const double best = state_.best_metrics[monitor];
    if (now == best) return metrics["loss"] < state_.best_metrics["loss"];
    return std::isnan(best) || (higher_is_better ? now > best : now < best);
  }

  void end_epoch() {
    const Progress progress = trainer_.take_progress();
    const std::int64_t skipped =
        progress.skipped - std::exchange(state_.skipped_before_epoch, progress.skipped);
    if (progress.totals.count == 0 && skipped == 0) throw InvalidArgument("the training data has no targets");
    state_.train_metrics = metrics_of(progress.totals);
    update_status(state_.train_metrics, progress.skipped);
    status_.data_wait =
        std::min(1.0, feeder_.take_mean_wait() * epoch_steps_ / (status_.seconds - epoch_start_));
    if (validates()) status_.valid = validate();
    if (parallel_ != nullptr) parallel_->share(status_.valid);  // unlike devices round differently

    const double wild_loss = wild_loss_ratio * std::fmax(std::abs(state_.first_loss), 1);
    const double* valid_loss = status_.valid.find("loss");
    const bool wild = 2 * skipped > static_cast<std::int64_t>(status_.batches) ||
                      !(status_.train["loss"] < wild_loss) ||
                      (valid_loss != nullptr && !std::isfinite(*valid_loss));
    const bool improved =
        !wild && (validates() ? improves(status_.valid, options_.monitor, internal::prefers_higher(options_))
                              : improves(status_.train, "loss", false));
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
  double epoch_steps_ = 0;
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
