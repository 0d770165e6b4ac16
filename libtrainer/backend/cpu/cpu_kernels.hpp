#pragma once

#include "internal/kernels.hpp"
#include "machine.hpp"

namespace trainer::internal::cpu {

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(Machine& machine) : machine_(machine) {}

  // linear.cpp
  void linear(Arena& arena, const LinearOperands& operands, const float* bias, float* y) override;
  void linear_backward(Arena& arena, const LinearOperands& operands, const float* dy, float* dx,
                       float* dweight, float* dbias) override;

  // row_kernels.cpp
  void embed(Arena& arena, const EmbeddingOperands& operands, const float* table, float* y) override;
  void embed_backward(Arena& arena, const EmbeddingOperands& operands, const float* dy,
                      float* dtable) override;
  void dropout(Arena& arena, const Rows& rows, int width, const DropoutMask& mask, const float* x,
               float* y) override;
  void pool(Arena& arena, const Pooling& pooling, const float* x, float* y) override;
  void pool_backward(Arena& arena, const Pooling& pooling, const float* dy, float* dx) override;
  void copy_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from, Columns<float> to,
                    bool add, const float* factor) override;
  void reverse_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                       Columns<float> to, bool add) override;
  void cut_window(Arena& arena, const StepWindow& window, std::int32_t* lengths,
                  std::int32_t* resets) override;
  void unfold_spellings(Arena& arena, const Rows& rows, int letters, const std::int32_t* spellings,
                        std::int32_t* ids, std::int32_t* lengths) override;
  void load_state(Arena& arena, const CarriedState& carried, const std::int32_t* restart,
                  float* state) override;
  void store_state(Arena& arena, const CarriedState& carried, const float* state) override;

  // training_kernels.cpp
  void cross_entropy(Arena& arena, const LossOperands& operands, const std::int32_t* labels,
                     const float* class_weights) override;
  void squared_error(Arena& arena, const LossOperands& operands, const float* targets) override;
  void add_terms(Arena& arena, const LossTerm* terms, std::int64_t count, LossTotals* totals) override;
  void update(Arena& arena, const Update& update) override;

  // sequence_losses.cpp
  void ctc(Arena& arena, const LossOperands& operands, const Transcripts& transcripts) override;
  void crf(Arena& arena, const LossOperands& operands, const CrfOperands& field) override;
  void viterbi(Arena& arena, const ViterbiOperands& operands) override;

 private:
  Machine& machine_;
};

}  // namespace trainer::internal::cpu
