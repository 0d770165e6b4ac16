#include "engine_choice.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "cudnn/engine.hpp"
#include "fused/engine.hpp"

namespace trainer::internal::cuda {

namespace {

using detail::concat;

/// cuDNN's standard algorithm, for one step of one layer, forward or backward: a GEMM and a pointwise kernel,
/// each with the latency of its launch. The counterpart of Sweeper::cycles_per_step.
double cudnn_cycles_per_step(const Card& card, const RecurrentShape& shape, Precision precision, int batch) {
  constexpr double launches = 14000;
  constexpr double bytes_per_unit = 140;  // fitted; its kernels reach a fraction of the bandwidth
  constexpr double products_per_mma = 16 * 8 * 16;
  const double units = size_of(format_of(precision)) / 2.0 * shape.directions * batch * shape.hidden;
  const double mmas = units * shape.gates() * shape.hidden / products_per_mma;
  const double slowness = shape.hidden % 8 == 0 ? 1.2 : 3.6;  // unaligned rows get an older GEMM kernel
  const bool overlaps_layers = shape.directions == 1 && shape.layers > 1;
  return (overlaps_layers ? 0.6 : 1) * launches +
         slowness * mmas * card.cycles_per_mma / card.multiprocessors +
         units * bytes_per_unit / card.bytes_per_cycle;
}

/// In 16 bits cuDNN keeps its gates so too, and one near 1 becomes 1. Beyond so many steps, the gradients of
/// a long memory can then miss the precision's tolerance.
int max_trusted_cudnn_steps(Precision precision) {
  if (precision == Precision::tf32) return std::numeric_limits<int>::max();
  return precision == Precision::bf16 ? 128 : 400;
}

/// The fused engine, but for batches so wide that cuDNN is faster and so short that it is right. That depends
/// on a batch's shape alone. cuDNN is loaded only if one needs it.
class EitherEngine final : public RecurrentEngine {
 public:
  EitherEngine(const Device& device, const RecurrentShape& shape, Precision precision)
      : device_(device), shape_(shape), precision_(precision), fused_(device, shape, precision) {}

  /// The cost of the widest batches grows in proportion on both sides, so this one stands for them.
  bool is_ever_cudnn() const { return cudnn_is_faster(1 << 16); }

  std::string_view name() const override { return is_ever_cudnn() ? "cudnn+fused" : fused_.name(); }
  int max_batch(int steps) const override { return fused_.max_batch(steps); }
  bool takes(Precision type) const override { return fused_.takes(type); }
  std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) override {
    const Rows& rows = pass.rows;
    const bool suits_cudnn = is_ever_cudnn() && cudnn_is_faster(rows.batch) && pass.resets == nullptr &&
                             rows.steps <= max_trusted_cudnn_steps(precision_);
    RecurrentEngine* cudnn = suits_cudnn ? find_cudnn() : nullptr;
    return (cudnn != nullptr && rows.batch <= cudnn->max_batch(rows.steps) ? *cudnn : fused_)
        .forward(arena, pass);
  }

 private:
  bool cudnn_is_faster(int batch) const {
    constexpr double margin = 1.25;  // the estimates are rough, and the fused engine is the more exact
    return margin * cudnn_cycles_per_step(device_, shape_, precision_, batch) < fused_.cycles_per_step(batch);
  }

  /// Null if it isn't installed.
  RecurrentEngine* find_cudnn() {
    if (std::exchange(has_looked_for_cudnn_, true)) return cudnn_.get();
    try {
      cudnn_ = std::make_unique<CudnnEngine>(device_, shape_, precision_);
    } catch (const Unavailable& missing) {
      device_.log(LogLevel::debug, concat("wide batches stay on the fused engine: ", missing.what()));
    }
    return cudnn_.get();
  }

  const Device& device_;
  RecurrentShape shape_;
  Precision precision_;
  FusedEngine fused_;
  std::unique_ptr<RecurrentEngine> cudnn_;
  bool has_looked_for_cudnn_ = false;
};

}  // namespace

Precision choose_precision(const Device& device, Engine engine, Precision asked,
                           std::span<const RecurrentShape> layers) {
  const bool from_ampere = device.capability >= 80;
  if ((asked == Precision::bf16 || asked == Precision::tf32) && !from_ampere) {
    throw Unavailable(concat("the ", device.name, " has neither bf16 nor tf32; use fp16 or fp32"));
  }
  if (asked != Precision::automatic) return asked;
  if (layers.empty()) return Precision::fp32;
  const RecurrentShape& widest = *std::ranges::max_element(layers, {}, &RecurrentShape::hidden);
  const auto all_fuse_in = [&](Precision precision) {
    return engine != Engine::cudnn && std::ranges::all_of(layers, [&](const RecurrentShape& shape) {
             return FusedEngine::refusal(device, shape, precision).empty();
           });
  };
  if (all_fuse_in(Precision::fp32)) {
    // Beyond these sizes the GEMMs can outweigh the recurrence, and they need the tensor cores.
    const bool tiny = widest.hidden <= 32 && std::ranges::max(layers, {}, &RecurrentShape::input).input <= 64;
    return tiny || !from_ampere ? Precision::fp32 : Precision::tf32;
  }
  if (from_ampere && (engine == Engine::fused || all_fuse_in(Precision::bf16))) return Precision::bf16;
  // cuDNN's kernel for small layers is hardly faster in fp16.
  if (from_ampere && widest.hidden <= 128) return Precision::tf32;
  // In bf16 cuDNN is no faster, and its gradients of long memories are thirty times as far off.
  return Precision::fp16;
}

// Small layers are more exact than bf16 by default because that costs nothing while a step is a chain of
// latencies. With several sequences on each multiprocessor it is bound by arithmetic and bytes instead.
int max_narrow_batch(const Device& device, Engine engine, Precision asked,
                     std::span<const RecurrentShape> layers) {
  constexpr int per_multiprocessor = 4;
  const bool are_small = !layers.empty() && std::ranges::all_of(layers, [&](const RecurrentShape& shape) {
    return FusedEngine::refusal(device, shape, Precision::fp32).empty();
  });
  if (asked != Precision::automatic || engine == Engine::cudnn || device.capability < 80 || !are_small)
    return max_grid_rows;
  return per_multiprocessor * device.multiprocessors /
         std::ranges::max(layers, {}, &RecurrentShape::directions).directions;
}

std::unique_ptr<RecurrentEngine> make_engine(const Device& device, Engine asked, const RecurrentShape& shape,
                                             Precision precision) {
  if (asked != Engine::cudnn) {
    const std::string refusal = FusedEngine::refusal(device, shape, precision);
    if (refusal.empty() && asked == Engine::automatic && precision != Precision::fp32) {
      return std::make_unique<EitherEngine>(device, shape, precision);
    }
    if (refusal.empty()) return std::make_unique<FusedEngine>(device, shape, precision);
    if (asked == Engine::fused)
      throw Unavailable(
          concat("the fused engine can't run this layer: ", refusal, "; use the engine auto or cudnn"));
    device.log(LogLevel::debug, concat("using cuDNN and not the fused engine: ", refusal));
  }
  return std::make_unique<CudnnEngine>(device, shape, precision);
}

}  // namespace trainer::internal::cuda
