#pragma once

#include "device.hpp"
#include "internal/kernels.hpp"

namespace trainer::internal::cuda {

/// Each group of operations is defined in the file of its name.
class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(const Device& device) : device_(device) {}

  /// Whether the build has code that the current device can run.
  static bool cover_current_device();

  // linear
  void linear(Arena& arena, const LinearOperands& operands, const float* bias, float* y) override;
  void linear_backward(Arena& arena, const LinearOperands& operands, const float* dy, float* dx,
                       float* dweight, float* dbias) override;

  // embedding
  void embed(Arena& arena, const EmbeddingOperands& operands, const float* table, float* y) override;
  void embed_backward(Arena& arena, const EmbeddingOperands& operands, const float* dy,
                      float* dtable) override;
  void unfold_spellings(Arena& arena, const Rows& rows, int letters, const std::int32_t* spellings,
                        std::int32_t* ids, std::int32_t* lengths) override;

  // sequences
  void dropout(Arena& arena, const Rows& rows, int width, const DropoutMask& mask, const float* x,
               float* y) override;
  void drop_matrices(Arena& arena, std::span<const DroppedMatrix> matrices, bool add) override;
  void copy_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from, Columns<float> to,
                    bool add, const float* factor) override;
  void reverse_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                       Columns<float> to, bool add) override;
  void cut_window(Arena& arena, const StepWindow& window, std::int32_t* lengths,
                  std::int32_t* resets) override;
  void pool(Arena& arena, const Pooling& pooling, const float* x, float* y) override;
  void pool_backward(Arena& arena, const Pooling& pooling, const float* dy, float* dx) override;
  void load_state(Arena& arena, const CarriedState& carried, const std::int32_t* restart,
                  float* state) override;
  void store_state(Arena& arena, const CarriedState& carried, const float* state) override;

  // losses
  void cross_entropy(Arena& arena, const LossOperands& operands, const std::int32_t* labels,
                     const float* class_weights) override;
  void squared_error(Arena& arena, const LossOperands& operands, const float* targets) override;
  void add_terms(Arena& arena, const LossTerm* terms, std::int64_t count, LossTotals* totals) override;

  // ctc
  void ctc(Arena& arena, const LossOperands& operands, const Transcripts& transcripts) override;

  // crf
  void crf(Arena& arena, const LossOperands& operands, const CrfOperands& field) override;
  void viterbi(Arena& arena, const ViterbiOperands& operands) override;

  // update
  void update(Arena& arena, const Update& update) override;

 private:
  const Device& device_;
};

}  // namespace trainer::internal::cuda
