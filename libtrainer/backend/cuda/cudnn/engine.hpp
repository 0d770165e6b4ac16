#pragma once

#include <array>
#include <map>
#include <memory>

#include "cudnn/network.hpp"
#include "device.hpp"
#include "teardown.hpp"

namespace trainer::internal::cuda {

/// Runs any stack through cuDNN, and always at the full padded length: lengths stay on the device, so one
/// graph serves all ragged batches of a shape and the persistent algorithms apply to them. pass.cpp says how.
class CudnnEngine final : public RecurrentEngine {
 public:
  /// Loads cuDNN. Throws Unavailable if it is missing or too old for the precision.
  CudnnEngine(const Device& device, const RecurrentShape& shape, Precision precision);
  /// A network may have compiled kernels, which go with it.
  ~CudnnEngine() override { teardown_.begin(device_.ordinal); }

  static bool has_bf16();
  /// As max_batch(), without loading cuDNN.
  static int max_batch_of(const RecurrentShape& shape, int steps);

  std::string_view name() const override { return "cudnn"; }
  int max_batch(int steps) const override { return max_batch_of(shape_, steps); }
  bool takes(Precision /*type*/) const override { return true; }
  std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) override;

  const Device& device() const { return device_; }
  const RecurrentShape& shape() const { return shape_; }
  Format format() const { return format_of(precision_); }
  /// How cuDNN is to get these steps and sequences, so that it indexes and sums them rightly.
  struct Feed {
    Rows rows;           ///< Empty sequences may follow the batch's own.
    int steps_per_call;  ///< All, or else a multiple of 8, which keeps each call's rows aligned.
  };
  Feed feed_for(int steps, int batch, bool training) const;
  /// The network for a part of the stack, with the algorithm that suits it and these rows.
  Network& network(cudnnHandle_t handle, const RecurrentShape& part, const Rows& rows);

 private:
  cudnnRNNAlgo_t fastest_algorithm(const RecurrentShape& part, const Rows& rows) const;
  void try_out(cudnnHandle_t handle, Network& network, int batch) const;

  Teardown teardown_;
  const Device& device_;
  RecurrentShape shape_;
  Precision precision_;
  /// By input, layers, directions, algorithm and batch; null where cuDNN refused.
  std::map<std::array<int, 5>, std::unique_ptr<Network>> networks_;
};

}  // namespace trainer::internal::cuda
