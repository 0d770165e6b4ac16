#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <trainer/model.hpp>

namespace trainer {

struct RunOptions {
  std::int64_t step = 0;  ///< Picks the dropout masks.
  int first = 0;          ///< The part of the batch to run: `count` sequences from `first` on,
  int count = 0;          ///< or with 0, all of them from there.
  float rate = 0;         ///< The learning rate, for a program that updates.
};

/// Work on a model that is planned once per shape of batch and, on a GPU, replayed as a graph. Trainer and
/// Model::predict are made of these; use one directly to call forward and backward yourself.
class TRAINER_API Program {
 public:
  /// Queues the work and returns the tensors that the caller wants to see. For batches of one shape it
  /// must do the same each time, because it may be replayed instead of called. So any tensor that it uses,
  /// other than the pass's own, must stay where it is for the program's life.
  using Body = std::function<std::vector<Tensor>(Pass&)>;

  Program(Model model, Mode mode, Body body);

  /// Queues the work. The results lie in the context's memory until its next pass. Host tensors of the
  /// batch are free on return; device tensors are read in stream order.
  std::vector<Tensor> run(const Batch& batch, const RunOptions& options = {});

  /// The bytes of temporaries that run() would need. It reads only the batch's shapes.
  std::size_t bytes_needed(const Batch& batch, const RunOptions& options = {});
  /// How many sequences to run at a time so that they fit the memory and what the kernels can index, in parts
  /// as even as can be. If not even one fits in Mode::train, the model's recurrent layers recompute from then
  /// on. Throws OutOfMemory, with the amount needed, if that doesn't help.
  int sequences_that_fit(const Batch& batch);

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace trainer
