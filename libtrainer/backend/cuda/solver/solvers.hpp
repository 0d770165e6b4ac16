#pragma once

#include "internal/cuda_module.hpp"

namespace trainer::internal::cuda {

CudaSolvers& solvers();

template <class T>
std::unique_ptr<DenseOps<T>> make_cusolver_ops(SolverResources resources);

}  // namespace trainer::internal::cuda
