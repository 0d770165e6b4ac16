#include "fused/engine.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include <trainer/detail/concat.hpp>

namespace trainer::internal::cuda {
namespace {

using detail::concat;

template <InstructionSet set>
void add_sweepers_of(const Card& card, int hidden, Format format, Sweepers& sweepers) {
  if (format == Format::fp16) return add_tensor_core_sweepers<set, Format::fp16>(card, hidden, sweepers);
  if constexpr (set != InstructionSet::turing) {
    (format == Format::bf16 ? add_tensor_core_sweepers<set, Format::bf16>
                            : add_tensor_core_sweepers<set, Format::fp32>)(card, hidden, sweepers);
  }
}

/// Every pair of kernels that can run the layer on this card.
Sweepers make_sweepers(const Card& card, const RecurrentShape& shape, Precision precision) {
  const Format format = format_of(precision);
  Sweepers sweepers;
  if (format == Format::fp32 && shape.hidden <= widest_fp32_sweep)
    sweepers.push_back(make_fp32_sweeper(card, shape.cell, shape.hidden));
  if (precision == Precision::fp32) return sweepers;
#ifdef TRAINER_HAS_HOPPER_KERNELS
  if (card.capability == 90 && card.partition == nullptr)
    add_sweepers_of<InstructionSet::hopper>(card, shape.hidden, format, sweepers);
#endif
  (card.capability < 80 ? add_sweepers_of<InstructionSet::turing>
                        : add_sweepers_of<InstructionSet::ampere>)(card, shape.hidden, format, sweepers);
  return sweepers;
}

}  // namespace

FusedEngine::FusedEngine(const Device& device, const RecurrentShape& shape, Precision precision)
    : device_(device),
      shape_(shape),
      precision_(precision),
      sweepers_(make_sweepers(device, shape, precision)) {}

std::string FusedEngine::refusal(const Card& card, const RecurrentShape& shape, Precision precision) {
  if (shape.projection > 0) return "it has no projection";
  const int widest = precision == Precision::fp32   ? widest_fp32_sweep
                     : precision == Precision::tf32 ? widest_tf32_sweep
                                                    : widest_16_bit_sweep;
  if (shape.hidden > widest)
    return concat("it takes hidden sizes up to ", widest, " at this precision, not ", shape.hidden);
  if (make_sweepers(card, shape, precision).empty()) {
    return concat("the ", card.multiprocessors, " multiprocessors of this GPU can't hold the weights of ",
                  shape.hidden, " units at once");
  }
  return {};
}

// The kernels index a layer's states and output in 32 bits.
int FusedEngine::max_batch(int steps) const {
  const std::int64_t units = std::int64_t{round_up(shape_.hidden, span_units)} * shape_.directions * steps;
  return static_cast<int>(std::numeric_limits<unsigned>::max() / units);
}

bool FusedEngine::takes(Precision type) const {
  return type == Precision::fp32 || format_of(type) == format_of(precision_);
}

FusedPlan FusedEngine::plan(const Rows& rows) const {
  const auto plan_with = [&](const std::unique_ptr<Sweeper>& sweeper) {
    const auto wavefront = [&](SweepPass pass) {
      return plan_wavefront(
          pass, shape_.layers, rows.steps, shape_.directions == 1 ? max_lanes : 1,
          [&](int lanes) { return sweeper->cycles_per_step(pass, rows.batch, lanes * shape_.directions); });
    };
    return FusedPlan{
        device_, shape_, precision_, *sweeper, wavefront(SweepPass::forward), wavefront(SweepPass::backward)};
  };
  return plan_with(*std::ranges::min_element(sweepers_, {}, [&](const auto& sweeper) {
    const FusedPlan candidate = plan_with(sweeper);
    return candidate.forward.cycles + candidate.backward.cycles;
  }));
}

double FusedEngine::cycles_per_step(int batch) const {
  const Sweeper& sweeper = plan({1, batch}).sweeper;
  return (sweeper.cycles_per_step(SweepPass::forward, batch, shape_.directions) +
          sweeper.cycles_per_step(SweepPass::backward, batch, shape_.directions)) /
         2;
}

std::unique_ptr<RecurrentTape> FusedEngine::forward(Arena& arena, const RecurrentForward& pass) {
  auto tape = std::make_unique<FusedTape>(plan(pass.rows), pass);
  tape->forward(arena);
  return pass.training ? std::move(tape) : nullptr;
}

}  // namespace trainer::internal::cuda
