#include "fused/cluster_sweeper.cuh"

namespace trainer::internal::cuda {

template std::unique_ptr<Sweeper> make_cluster_sweeper<Format::fp16>(Cell cell, int hidden);

}  // namespace trainer::internal::cuda
