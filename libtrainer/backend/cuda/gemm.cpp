#include "gemm.hpp"

#include <cublasLt.h>

#include <algorithm>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "handles.hpp"
#include "libraries.hpp"
#include "partial_sums.hpp"
#include "split_k.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr std::size_t max_prepared = 2048;

cudaDataType type_of(Format format) {
  return format == Format::fp32 ? CUDA_R_32F : format == Format::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

/// Of all `count` operands. Less than 16 bytes rules out the fast kernels.
std::uint32_t alignment_of(const Matrix& matrix, int count, std::int64_t step) {
  const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) | 16U |
                    static_cast<std::uintptr_t>(count > 1 ? step * size_of(matrix.format) : 0);
  return bits & (~bits + 1);
}

void destroy_operation(cublasLtMatmulDesc_t operation) {
  TRAINER_SYMBOL(cublaslt_library(), cublasLtMatmulDescDestroy)(operation);
}
void destroy_layout(cublasLtMatrixLayout_t layout) {
  TRAINER_SYMBOL(cublaslt_library(), cublasLtMatrixLayoutDestroy)(layout);
}
void destroy_preference(cublasLtMatmulPreference_t preference) {
  TRAINER_SYMBOL(cublaslt_library(), cublasLtMatmulPreferenceDestroy)(preference);
}
using Layout = Owned<cublasLtMatrixLayout_t, destroy_layout>;

// cuBLAS is column-major, so it sees the transpose of a matrix that is stored as [rows, columns].
Layout make_layout(const Matrix& matrix, std::int64_t rows, std::int64_t columns, bool transposed,
                   std::int32_t count, std::int64_t step) {
  if (transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  TRAINER_CUBLASLT(cublasLtMatrixLayoutCreate, &made, type_of(matrix.format), columns, rows, matrix.stride);
  Layout layout(made);
  if (count == 1) return layout;
  TRAINER_CUBLASLT(cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                   sizeof count);
  TRAINER_CUBLASLT(cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step,
                   sizeof step);
  return layout;
}

// A weight's gradient is a small matrix summed over very many rows. In fp32, cuBLASLt may give that to a
// handful of blocks, so it is cut along k into enough parts to fill a card. 1 for any other GEMM.
int parts_of(const Gemm& p) {
  constexpr std::int64_t wanted_blocks = 256, shortest_part = 64;
  if (p.a.format != Format::fp32 || !p.a_transposed || p.b_transposed) return 1;
  const std::int64_t blocks = ceil_div(p.m, 128) * ceil_div(p.n, 64);
  const auto most = static_cast<int>(std::min(wanted_blocks / blocks, p.k / shortest_part));
  if (most < 4) return 1;
  int best = most;  // what is left over takes a GEMM of its own
  for (int parts = most; parts > most / 2; --parts) best = p.k % parts < p.k % best ? parts : best;
  return best;
}

constexpr std::int64_t enough_tiles = 160;
std::int64_t count_tiles(const Gemm& p) { return ceil_div(p.m, 128) * ceil_div(p.n, 128); }

std::size_t library_workspace(const Gemm& p) {
  // Room for the partial sums of a long GEMM that cuBLASLt splits itself, to give each multiprocessor a tile.
  constexpr std::int64_t shortest_split = 512;
  const std::int64_t splits = std::min(p.k / shortest_split, enough_tiles / (count_tiles(p) * p.count));
  return std::max<std::size_t>(splits > 1 ? 4 * p.m * p.n * p.count * splits : 0, 64_KiB);
}

/// Takes splits away from an algorithm until it sums all of k.
void keep_all_terms(cublasLtMatmulAlgo_t& algorithm, const Gemm& p) {
  const auto setting = [&](cublasLtMatmulAlgoConfigAttributes_t attribute) {
    std::int32_t value = 0;
    std::size_t written = 0;
    TRAINER_CUBLASLT(cublasLtMatmulAlgoConfigGetAttribute, &algorithm, attribute, &value, sizeof value,
                     &written);
    return value;
  };
  if (setting(CUBLASLT_ALGO_CONFIG_ID) != faulty_split_k_algorithm) return;
  std::int32_t splits = setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  while (splits > 1 && split_drops_terms(p.k, splits, p.a.format)) {
    --splits;
    TRAINER_CUBLASLT(cublasLtMatmulAlgoConfigSetAttribute, &algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
                     &splits, sizeof splits);
  }
}

}  // namespace

// It computes c' = b' a', so our b is cuBLAS's A.
struct GemmRunner::Prepared {
  Owned<cublasLtMatmulDesc_t, destroy_operation> operation;
  Layout a;
  Layout b;
  Layout c;
  cublasLtMatmulAlgo_t algorithm;
};

GemmRunner::GemmRunner(int ordinal) : ordinal_(ordinal) {}
GemmRunner::~GemmRunner() = default;

const GemmRunner::Prepared& GemmRunner::prepare(const Gemm& p, std::size_t workspace) {
  const std::uint32_t a_alignment = alignment_of(p.a, p.count, p.a_step);
  const std::uint32_t b_alignment = alignment_of(p.b, p.count, p.b_step);
  const std::uint32_t c_alignment = alignment_of(p.c, p.count, p.c_step);
  const std::array<std::int64_t, 16> key{
      p.m,
      p.n,
      p.k,
      p.a.stride,
      p.b.stride,
      p.c.stride,
      p.count,
      p.a_step,
      p.b_step,
      p.c_step,
      static_cast<int>(p.a.format),
      static_cast<int>(p.c.format),
      a_alignment,
      b_alignment,
      c_alignment,
      (p.a_transposed ? 1 : 0) + (p.b_transposed ? 2 : 0) + (p.tf32 ? 4 : 0) + (workspace > 0 ? 8 : 0)};
  if (const auto found = prepared_.find(key); found != prepared_.end()) return *found->second;

  auto prepared = std::make_unique<Prepared>();
  cublasLtMatmulDesc_t operation = nullptr;
  TRAINER_CUBLASLT(cublasLtMatmulDescCreate, &operation,
                   p.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  prepared->operation.reset(operation);
  const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, std::int32_t value) {
    TRAINER_CUBLASLT(cublasLtMatmulDescSetAttribute, operation, attribute, &value, sizeof value);
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(CUBLASLT_MATMUL_DESC_TRANSB, p.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  prepared->a = make_layout(p.a, p.m, p.k, p.a_transposed, p.count, p.a_step);
  prepared->b = make_layout(p.b, p.k, p.n, p.b_transposed, p.count, p.b_step);
  prepared->c = make_layout(p.c, p.m, p.n, false, p.count, p.c_step);

  cublasLtMatmulPreference_t preference = nullptr;
  TRAINER_CUBLASLT(cublasLtMatmulPreferenceCreate, &preference);
  const Owned<cublasLtMatmulPreference_t, destroy_preference> owned_preference(preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    TRAINER_CUBLASLT(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c_alignment);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  TRAINER_CUBLASLT(cublasLtMatmulAlgoGetHeuristic, cublaslt_handle(ordinal_), operation, prepared->b.get(),
                   prepared->a.get(), prepared->c.get(), prepared->c.get(), preference, 1, &best, &found);
  if (found == 0) {
    throw DeviceError(detail::concat("cuBLASLt has no kernel for a GEMM of ", p.m, " x ", p.k, " by ", p.k,
                                     " x ", p.n, "; try another precision"));
  }
  prepared->algorithm = best.algo;
  keep_all_terms(prepared->algorithm, p);
  if (prepared_.size() == max_prepared) prepared_.clear();  // graphs hold kernels, not these descriptors
  return *prepared_.emplace(key, std::move(prepared)).first->second;
}

void GemmRunner::run(const Queue& queue, const Gemm& gemm) {
  // cuBLASLt cuts a single long GEMM along k, but not a batch of them.
  constexpr std::int64_t long_k = 16384;
  if (gemm.count > 1 && gemm.count * count_tiles(gemm) <= enough_tiles / 4 && gemm.k >= long_k) {
    for (int i = 0; i < gemm.count; ++i) {
      Gemm one = gemm;
      one.count = 1;
      one.a = gemm.a.at(0, i * gemm.a_step);
      one.b = gemm.b.at(0, i * gemm.b_step);
      one.c = gemm.c.at(0, i * gemm.c_step);
      run(queue, one);
    }
    return;
  }
  const int parts = parts_of(gemm);
  const auto memory = queue.arena.take_bytes(
      parts > 1 ? 4 * gemm.m * gemm.n * (parts + 1) : library_workspace(gemm), Use::workspace);
  void* const workspace = memory.get();
  if (parts == 1) return multiply(queue, gemm, workspace);
  for (int i = 0; i < gemm.count; ++i) {
    const auto rows_from = [&](std::int64_t first, std::int64_t k, int count, int first_part) {
      Gemm some = gemm;
      some.k = k;
      some.a = gemm.a.at(first, i * gemm.a_step);
      some.b = gemm.b.at(first, i * gemm.b_step);
      some.c = Matrix{workspace, gemm.n}.at(first_part * gemm.m);
      some.add = false;
      some.count = count;
      some.a_step = k * gemm.a.stride;
      some.b_step = k * gemm.b.stride;
      some.c_step = gemm.m * gemm.n;
      return some;
    };
    const std::int64_t left_over = gemm.k % parts;
    multiply(queue, rows_from(0, gemm.k / parts, parts, 0), nullptr);
    if (left_over > 0) multiply(queue, rows_from(gemm.k - left_over, left_over, 1, parts), nullptr);
    add_parts(queue, static_cast<const float*>(workspace), parts + (left_over > 0 ? 1 : 0), gemm.m, gemm.n,
              gemm.c.at(0, i * gemm.c_step), gemm.add);
  }
}

void GemmRunner::multiply(const Queue& queue, const Gemm& gemm, void* workspace) {
  const cublasLtHandle_t handle = cublaslt_handle(ordinal_);  // a plan counts on the library being loaded
  if (queue.arena.planning()) return;
  const std::size_t bytes = workspace != nullptr ? library_workspace(gemm) : 0;
  const Prepared& prepared = prepare(gemm, bytes);
  const float alpha = 1;
  const float beta = gemm.add ? 1 : 0;
  TRAINER_CUBLASLT(cublasLtMatmul, handle, prepared.operation.get(), &alpha, gemm.b.data, prepared.b.get(),
                   gemm.a.data, prepared.a.get(), &beta, gemm.c.data, prepared.c.get(), gemm.c.data,
                   prepared.c.get(), &prepared.algorithm, workspace, bytes, queue.stream);
}

}  // namespace trainer::internal::cuda
