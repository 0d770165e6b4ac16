#include "fused/catalogue.cuh"

namespace trainer::internal::cuda {

template void add_tensor_core_sweepers<InstructionSet::ampere, Format::fp32>(const Card&, int, Sweepers&);

}  // namespace trainer::internal::cuda
