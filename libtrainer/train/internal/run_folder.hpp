#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <trainer/detail/files.hpp>
#include <trainer/detail/json.hpp>
#include <trainer/training.hpp>

#include "internal/checkpoint.hpp"

namespace trainer::internal {

/// All that fit carries from step to step, beside the trainer's own state.
struct FitState {
  int epochs_done = 0;
  std::size_t batches_done = 0;  ///< Of the epoch under way.
  std::int64_t first_step = 0;   ///< The trainer's steps before this fit; with the seed, it picks each order.
  std::int64_t skipped_before_epoch = 0;
  double first_loss = 0;
  int wild_epochs = 0;  ///< In a row.

  int best_epoch = 0;
  int improved_epoch = 0;  ///< The last whose monitored metric was the best so far.
  int plateaus = 0;
  Metrics best_metrics;
  Metrics train_metrics;  ///< Of the last epoch that ended, as is the next.
  Metrics valid_metrics;
  Tensor best_weights;  ///< Flat, on the host.

  double seconds = 0;
  std::uint64_t history_bytes = 0;
};

inline bool prefers_higher(const FitOptions& options) {
  return options.higher_is_better.value_or(options.monitor == "accuracy");
}

/// The files of a run: the best model, the checkpoint, and a line of metrics an epoch.
class RunFolder {
 public:
  /// Claims the folder. On a resume it fills `state` and the trainer from the checkpoint, if there is one.
  RunFolder(TrainerState& trainer, Dataset& data, const FitOptions& options, FitState& state);

  void record(const FitStatus& status);
  void save_checkpoint();
  /// Writes the best weights, unless it has written those already; before an epoch has ended, the latest.
  void save_model();

 private:
  Checkpoint checkpoint() const;
  void load_checkpoint();
  std::uint64_t history_to_keep() const;

  TrainerState& trainer_;
  const FitOptions& options_;
  FitState& state_;
  detail::Folder folder_;  // held open, lest this run write into a later one of the same name
  double first_rate_;
  Metadata model_metadata_;
  std::string training_hash_;
  std::string validation_hash_;
  std::unique_ptr<detail::OutputFile> history_;
  int saved_epoch_ = -1;
};

/// Collective: gives every rank what rank 0, which alone has the folder, may have read from a checkpoint.
void share_progress(TrainerState& trainer, FitState& state);

/// A hash of all that a pass over the data set gives, padding aside.
std::uint64_t fingerprint(Dataset& data, int batch_size, const Context& context);

}  // namespace trainer::internal
