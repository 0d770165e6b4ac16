#include "engine_choice.hpp"

#include <algorithm>

#include <trainer/detail/concat.hpp>

#include "cudnn/engine.hpp"
#include "fused/engine.hpp"

namespace trainer::internal::cuda {

namespace {

using detail::concat;

/// The widest batch that the fused engine runs faster than cuDNN, as measured on Hopper; 0 for any. Above 512
/// units a wide batch takes many waves of clusters, and these are whole numbers of waves.
int widest_fused_batch(const RecurrentShape& shape) {
  if (shape.hidden <= 512 || shape.hidden % 8 != 0) return 0;  // unaligned rows halve cuDNN's speed
  const bool overlaps = shape.layers * shape.directions > 1;   // cuDNN runs those side by side
  if (shape.hidden <= 640) return 960;
  if (shape.hidden <= 768) return overlaps ? 384 : 960;
  return overlaps ? 256 : 384;
}

/// Which of the two runs a batch depends on its shape alone. cuDNN is loaded only if one needs it.
class EitherEngine final : public RecurrentEngine {
 public:
  EitherEngine(const Device& device, const RecurrentShape& shape, Precision precision)
      : device_(device),
        shape_(shape),
        precision_(precision),
        fused_(make_fused_engine(device, shape, precision)) {}

  std::string_view name() const override { return "cudnn+fused"; }
  std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) override {
    if (pass.rows.batch <= widest_fused_batch(shape_)) return fused_->forward(arena, pass);
    if (!for_wide_batches_) {
      try {
        for_wide_batches_ = std::make_unique<CudnnEngine>(device_, shape_, precision_);
      } catch (const Unavailable&) {
        for_wide_batches_ = make_fused_engine(device_, shape_, precision_);
      }
    }
    return for_wide_batches_->forward(arena, pass);
  }

 private:
  const Device& device_;
  RecurrentShape shape_;
  Precision precision_;
  std::unique_ptr<RecurrentEngine> fused_;
  std::unique_ptr<RecurrentEngine> for_wide_batches_;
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
             return fused_engine_refusal(device, shape, precision).empty();
           });
  };
  if (all_fuse_in(Precision::fp32)) {
    // Beyond these sizes the GEMMs can outweigh the recurrence, and they need the tensor cores.
    const bool tiny = widest.hidden <= 32 && std::ranges::max(layers, {}, &RecurrentShape::input).input <= 64;
    return tiny || !from_ampere ? Precision::fp32 : Precision::tf32;
  }
  if (engine == Engine::fused || all_fuse_in(Precision::bf16)) return Precision::bf16;
  // cuDNN's kernel for small layers has no bf16, and is hardly faster in fp16.
  if (widest.hidden <= 128) return from_ampere ? Precision::tf32 : Precision::fp16;
  // Only fp16 has the persistent kernel that runs a narrow batch of these more than twice as fast.
  if (widest.directions == 1 && widest.hidden > 512 && widest.hidden <= 1024) return Precision::fp16;
  return from_ampere && CudnnEngine::has_bf16() ? Precision::bf16 : Precision::fp16;
}

std::unique_ptr<RecurrentEngine> make_engine(const Device& device, Engine asked, const RecurrentShape& shape,
                                             Precision precision) {
  if (asked != Engine::cudnn) {
    const std::string refusal = fused_engine_refusal(device, shape, precision);
    if (refusal.empty() && asked == Engine::automatic && widest_fused_batch(shape) > 0) {
      return std::make_unique<EitherEngine>(device, shape, precision);
    }
    if (refusal.empty()) return make_fused_engine(device, shape, precision);
    if (asked == Engine::fused)
      throw Unavailable(
          concat("the fused engine can't run this layer: ", refusal, "; use the engine auto or cudnn"));
    device.log(LogLevel::debug, concat("using cuDNN and not the fused engine: ", refusal));
  }
  return std::make_unique<CudnnEngine>(device, shape, precision);
}

}  // namespace trainer::internal::cuda
