#include "fused/cluster_sweeper.cuh"

namespace trainer::internal::cuda {

template Sweepers make_cluster_sweepers<Format::bf16>(Cell cell, int hidden);

}  // namespace trainer::internal::cuda
