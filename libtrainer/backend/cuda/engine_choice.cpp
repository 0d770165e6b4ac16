#include "engine_choice.hpp"

#include <algorithm>

#include <trainer/detail/concat.hpp>

#include "cudnn/engine.hpp"

namespace trainer::internal::cuda {

using detail::concat;

Precision choose_precision(const Device& device, Engine /*engine*/, Precision asked,
                           std::span<const RecurrentShape> layers) {
  const bool from_ampere = device.capability >= 80;
  if ((asked == Precision::bf16 || asked == Precision::tf32) && !from_ampere) {
    throw Unavailable(concat("the ", device.name, " has neither bf16 nor tf32; use fp16 or fp32"));
  }
  if (asked != Precision::automatic) return asked;
  if (layers.empty()) return Precision::fp32;
  const RecurrentShape& widest = *std::ranges::max_element(layers, {}, &RecurrentShape::hidden);
  // cuDNN's kernel for small layers has no bf16, and is hardly faster in fp16.
  if (widest.hidden <= 128) return Precision::fp32;
  // Only fp16 has the persistent kernel that runs a narrow batch of these more than twice as fast.
  if (widest.directions == 1 && widest.hidden > 512 && widest.hidden <= 1024) return Precision::fp16;
  return from_ampere && CudnnEngine::has_bf16() ? Precision::bf16 : Precision::fp16;
}

std::unique_ptr<RecurrentEngine> make_engine(const Device& device, Engine asked, const RecurrentShape& shape,
                                             Precision precision) {
  if (asked == Engine::fused) throw Unavailable("this build has no fused engine");
  return std::make_unique<CudnnEngine>(device, shape, precision);
}

}  // namespace trainer::internal::cuda
