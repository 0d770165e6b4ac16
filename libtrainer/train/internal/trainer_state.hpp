#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <trainer/training.hpp>

#include "internal/data_parallel.hpp"
#include "internal/head_totals.hpp"
#include "internal/model_state.hpp"
#include "internal/runner.hpp"
#include "internal/update.hpp"

namespace trainer::internal {

/// Throws Diverged if too many steps in a row were skipped.
void refuse_divergence(const TrainingState& running);

struct TrainerState {
  TrainerState(Model trained, std::shared_ptr<Loss> lowered, const Optimizer& chosen,
               const TrainerOptions& given);

  /// Waits for the queued steps.
  TrainingState read_running() const;
  void write_running(const TrainingState& state) const;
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
  void queue_given_gradients(Pass& pass);
  void queue_gradients(Pass& pass);
  void queue_update(Pass& pass);
};

}  // namespace trainer::internal
