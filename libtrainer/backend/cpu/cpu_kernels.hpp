#pragma once

#include "internal/kernels.hpp"
#include "machine.hpp"

namespace trainer::internal::cpu {

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(Machine& machine) : machine_(machine) {}

  // generic_kernels.cpp
  void map(Arena& arena, const Rows& rows, int width, const ElementFunction& function, View y) override;
  void sum_steps(Arena& arena, const Rows& rows, int width, const Summand& summand, bool mean,
                 float* y) override;
  void for_rows(Arena& arena, const Rows& rows, int width, const RowFunction& function) override;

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
  void copy_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from, Columns<float> to,
                    bool add, const float* factor) override;
  void reverse_columns(Arena& arena, const Rows& rows, int width, Columns<const float> from,
                       Columns<float> to, bool add) override;
  void cut_window(Arena& arena, const StepWindow& window, std::int32_t* lengths,
                  std::int32_t* resets) override;

  // training_kernels.cpp
  void cross_entropy(Arena& arena, const LossOperands& operands, const std::int32_t* labels,
                     const float* class_weights) override;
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
