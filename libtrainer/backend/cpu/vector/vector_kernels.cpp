// Highway includes this file once for each instruction set, and with it the -inl.hpp files.
#include "internal/vector_kernels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

// Other sets add nothing for fp32, or have vectors that can't form arrays. The bit after HWY_NEON is NEON
// without AES, which older releases have no name for.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | (HWY_NEON << 1) | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vector/vector_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainer::internal::cpu::HWY_NAMESPACE {
namespace {

// In the order in which they use each other.
// clang-format off
#include "vector/math-inl.hpp"
#include "vector/rows-inl.hpp"
#include "vector/multiply-inl.hpp"
#include "vector/pack-inl.hpp"
#include "vector/cells-inl.hpp"
// clang-format on

constexpr const char* name = HWY_TARGET == HWY_AVX3     ? "AVX-512"
                             : HWY_TARGET == HWY_AVX2   ? "AVX2"
                             : HWY_TARGET == HWY_SSE4   ? "SSE4"
                             : HWY_TARGET >= HWY_EMU128 ? "portable code"
                                                        : "NEON";

const VectorKernels* kernel_table() {
  static constexpr VectorKernels table{
      name,           panel_width,  tile_height, multiply, pack_panels, pack_transposed_panels,
      pack_tiles,     cell_kernels, copy_rows,   add_rows, dropout_row, softmax_row,
      sum_of_squares, apply_updates};
  return &table;
}

}  // namespace
}  // namespace trainer::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::internal::cpu {

HWY_EXPORT(kernel_table);

const VectorKernels& best_vector_kernels() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

}  // namespace trainer::internal::cpu
#endif
