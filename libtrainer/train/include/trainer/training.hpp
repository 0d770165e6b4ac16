#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include <trainer/fit.hpp>
#include <trainer/loss.hpp>
#include <trainer/model.hpp>
#include <trainer/optimizer.hpp>

namespace trainer {

namespace internal {
struct TrainerState;
}

struct TrainerOptions {
  double clip = 0;  ///< The largest global norm of the mean gradient; 0 for no clipping.
};

/// Sums over targets.
struct Totals {
  double loss = 0;
  double count = 0;
  double correct = 0;

  double mean_loss() const { return loss / count; }
  double accuracy() const { return correct / count; }
};

struct Progress {
  Totals totals;             ///< Of the steps applied since progress was last taken.
  std::int64_t skipped = 0;  ///< Steps left out for a non-finite gradient, in all.
  float gradient_norm = 0;   ///< Of the last step, before clipping.
  float loss_scale = 1;
};

/// A batch's results, on the host.
struct Evaluation {
  Totals totals;
  Tensor output;
  Tensor losses;  ///< Unreduced: [steps, batch], or [1, batch] for a loss over whole sequences.
};

/// Trains a model to lower the mean of a loss over its targets.
class TRAINER_API Trainer {
 public:
  Trainer(Model model, std::shared_ptr<Loss> loss, const Optimizer& optimizer,
          const TrainerOptions& options = {});
  template <std::derived_from<Loss> L>
  Trainer(Model model, L loss, const Optimizer& optimizer, const TrainerOptions& options = {})
      : Trainer(std::move(model), std::make_shared<L>(std::move(loss)), optimizer, options) {}
  /// Without a loss, for update() alone.
  Trainer(Model model, const Optimizer& optimizer, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Runs epochs of steps, with validation, checkpoints and callbacks as the options say. On lasting
  /// divergence it puts the last good weights back and throws Diverged.
  FitResult fit(Dataset& data, const FitOptions& options = {});

  /// Queues forward, backward and one update, and doesn't wait for them. A batch that doesn't fit runs in
  /// parts whose gradients add up. A non-finite gradient skips the update. If it throws, all is as it was.
  void step(const Batch& batch);
  /// For those who call backward in a Program: queues one update with the model's gradients divided by
  /// `count`, and clears them. It clips, skips and counts as step() does. Pass steps() to the Program, for
  /// its dropout.
  void update(double count = 1);
  /// Waits for the queued steps and starts the totals anew. Throws Diverged if the last 50 were skipped,
  /// and InvalidArgument if the loss had values but counted no target. If it had neither, that is logged.
  Progress take_progress();
  /// Runs without dropout and changes no weight.
  Evaluation evaluate(const Batch& batch);

  /// What a step on the whole of such a batch needs on top of weights, gradients and optimizer state.
  std::size_t bytes_needed(const Batch& batch);
  /// Takes the memory for steps on batches up to this one's shape now, and fixes how they are split.
  void reserve(const Batch& largest);

  /// For a loop of your own: writes the weights, the optimizer's state, the rate, the number of steps and the
  /// carried states. The file is replaced as a whole or not at all. load_metadata() gives `metadata` back.
  void save_checkpoint(const std::filesystem::path& path, const Metadata& metadata = {}) const;
  /// Steps then go on to the same bits as they would have, given the same loss and frozen layers, which are
  /// not saved. It also takes the checkpoint of a fit(). If the layers, the seed or the kind of optimizer
  /// differ, it throws and changes nothing.
  void load_checkpoint(const std::filesystem::path& path);

  const Model& model() const;
  std::int64_t steps() const;
  double rate() const;
  void set_rate(double rate);

  internal::TrainerState& state() const { return *state_; }

 private:
  std::unique_ptr<internal::TrainerState> state_;
};

}  // namespace trainer
