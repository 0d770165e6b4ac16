#include "fused/wavefront.hpp"

#include <algorithm>

#include "matrix.hpp"

namespace trainer::internal::cuda {

std::vector<Wavefront::Stage> Wavefront::stages(int layers) const {
  std::vector<Stage> all;
  std::vector<int> done(layers);
  while (done.back() < chunks) {
    Stage& stage = all.emplace_back();
    for (int layer = 0; layer < layers && std::ssize(stage) < lanes; ++layer) {
      if (done[layer] < (layer == 0 ? chunks : done[layer - 1])) stage.push_back({layer, done[layer]});
    }
    for (const Task& task : stage) ++done[task.layer];
  }
  return all;
}

Wavefront plan_wavefront(SweepPass pass, int layers, int steps, int max_lanes,
                         const std::function<double(int)>& cycles_per_step) {
  constexpr int max_chunks = 32;
  constexpr double per_stage = 24000;  // the streams meet, a GEMM starts, and the sweep loads its weights
  // Backward, a wavefront leaves the weights' GEMMs less room beside the sweeps.
  const double margin = pass == SweepPass::backward ? 1.3 : 1;
  Wavefront best{1, 1, layers * (per_stage + steps * cycles_per_step(1))};
  for (int lanes = 2; lanes <= std::min(layers, max_lanes); ++lanes) {
    const int left_over = layers % lanes;
    const double in_full = cycles_per_step(lanes);
    const double in_rest = left_over > 0 ? cycles_per_step(left_over) : 0;
    for (int chunks = 2; chunks <= std::min(max_chunks, steps); ++chunks) {
      const auto stage = [&](double step) { return per_stage + step * ceil_div(steps, chunks); };
      const int full_stages = layers / lanes * chunks + lanes - 1;
      const int other_stages = left_over > 0 ? chunks - lanes + left_over : 0;
      const double cycles = margin * (full_stages * stage(in_full) + other_stages * stage(in_rest));
      if (chunks >= lanes && cycles < best.cycles) best = {lanes, chunks, cycles};
    }
  }
  return best;
}

}  // namespace trainer::internal::cuda
