#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <trainer/training.hpp>

#include "internal/data_parallel.hpp"
#include "internal/head_totals.hpp"
#include "internal/missed_updates.hpp"
#include "internal/model_state.hpp"
#include "internal/runner.hpp"
#include "internal/update.hpp"

namespace trainer::internal {

/// The body of a Runner, for work that has no results.
Program::Body without_results(auto work) {
  return [work](Pass& pass) {
    work(pass);
    return std::vector<Tensor>();
  };
}

/// Throws Diverged if too many steps in a row were skipped.
void refuse_divergence(const TrainingState& running);
/// Throws InvalidArgument if steps had a loss, but none of them counted a target.
void refuse_miscounting(const TrainingState& running);

struct TrainerState {
  TrainerState(Model trained, std::shared_ptr<Loss> lowered, const Optimizer& chosen,
               const TrainerOptions& given);

  /// In the context's memory.
  TrainingState* on_device() const { return static_cast<TrainingState*>(running.address()); }
  /// Waits for the queued steps.
  TrainingState read_running() const;
  void write_running(const TrainingState& state) const;
  /// Queues the clearing of the totals, and of the counts of steps without a target. The first time, it warns
  /// of any head that has had none.
  void clear_totals();
  /// Must come before an update is planned or run. It waits if a layer was frozen or thawed since its last
  /// call.
  void note_frozen_layers();
  /// Queues a step, or leaves all as it was and throws. One at `trial_rate` also leaves all as it was.
  void step(const Batch& batch, float step_rate);
  /// This rank's share of the batch, in parts that fit. The arena is then large enough.
  std::vector<BatchPart> parts_of(const Batch& batch);

  Model model;
  std::shared_ptr<Loss> loss;
  detail::OptimizerSettings optimizer;
  TrainerOptions options;

  // With the model's parameters and carried states, these are all that a checkpoint needs.
  Tensor first_moments;   ///< Flat, as ModelState::values.
  Tensor second_moments;  ///< None for SGD.
  Tensor running;         ///< The bytes of a TrainingState.
  MissedUpdates missed;
  bool sparse_updates = true;  ///< Whether the layers that ask for them get them.
  std::int64_t steps = 0;
  double rate;
  int largest_part = 0;  ///< The most sequences that run at a time; 0 while no batch had to be split.

  Runner accumulate;  ///< Forward and backward.
  Runner conclude;    ///< The same, then the update.
  Runner evaluation;
  Runner update_alone;  ///< For gradients that a Program has made. Its batch is their LossTerm.
  HeadTotals head_totals;
  std::unique_ptr<DataParallel> parallel;  ///< Null unless the context has a group.

 private:
  friend class DataParallel;

  /// How many sequences of this batch to run at a time. It logs when that first falls short of the batch.
  int part_size(const Batch& batch);
  void apply_given_gradients(Pass& pass);
  void queue_gradients(Pass& pass);
  void queue_update(Pass& pass, bool scaled = true);
};

}  // namespace trainer::internal
