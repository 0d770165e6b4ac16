#include "products.hpp"

#include <cublasLt.h>

#include <algorithm>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "handles.hpp"
#include "libraries.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr std::size_t most_prepared = 2048;

cudaDataType type_of(Format format) {
  return format == Format::fp32 ? CUDA_R_32F : format == Format::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

std::uint32_t alignment_of(const Matrix& matrix, std::int64_t step) {
  const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) | 16U |
                    static_cast<std::uintptr_t>(step * size_of(matrix.format));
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
  TRAINER_CUBLASLT(cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                   sizeof count);
  TRAINER_CUBLASLT(cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step,
                   sizeof step);
  return layout;
}

}  // namespace

// It computes c' = b' a', so our b is cuBLAS's A.
struct Products::Prepared {
  Owned<cublasLtMatmulDesc_t, destroy_operation> operation;
  Layout a;
  Layout b;
  Layout c;
  cublasLtMatmulAlgo_t algorithm;
};

Products::Products(int ordinal) : ordinal_(ordinal) {}
Products::~Products() = default;

std::size_t Products::workspace_bytes(const Product& product) {
  // Room for the partial sums of a long product that is split along k.
  const std::int64_t splits = std::min<std::int64_t>(product.k / 256, 128);
  return std::clamp<std::size_t>(4 * product.m * product.n * product.count * splits, 64_KiB, 16_MiB);
}

const Products::Prepared& Products::prepare(const Product& p) {
  const std::uint32_t a_alignment = alignment_of(p.a, p.a_step);
  const std::uint32_t b_alignment = alignment_of(p.b, p.b_step);
  const std::uint32_t c_alignment = alignment_of(p.c, p.c_step);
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
      (p.a_transposed ? 1 : 0) + (p.b_transposed ? 2 : 0) + (p.tf32 ? 4 : 0)};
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
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes(p)});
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
    throw DeviceError(detail::concat("cuBLASLt has no kernel for a product of ", p.m, " x ", p.k, " by ", p.k,
                                     " x ", p.n, "; try another precision"));
  }
  prepared->algorithm = best.algo;
  if (prepared_.size() == most_prepared) prepared_.clear();  // graphs hold kernels, not these descriptors
  return *prepared_.emplace(key, std::move(prepared)).first->second;
}

void Products::run(const Queue& queue, const Product& product) {
  run(queue, product, queue.arena.take_bytes(workspace_bytes(product), Use::workspace).get());
}

void Products::run(const Queue& queue, const Product& product, void* workspace) {
  // A long fp32 product spreads over the card only if cuBLASLt splits it along k, as it does for these
  // singly.
  if (product.count > 1 && product.a.format == Format::fp32) {
    for (int i = 0; i < product.count; ++i) {
      Product one = product;
      one.a = product.a.at(0, i * product.a_step);
      one.b = product.b.at(0, i * product.b_step);
      one.c = product.c.at(0, i * product.c_step);
      one.count = 1;
      run(queue, one, workspace);
    }
    return;
  }
  const cublasLtHandle_t handle = cublaslt_handle(ordinal_);  // a plan counts on the library being loaded
  if (queue.arena.planning()) return;
  const Prepared& prepared = prepare(product);
  const float alpha = 1;
  const float beta = product.add ? 1 : 0;
  TRAINER_CUBLASLT(cublasLtMatmul, handle, prepared.operation.get(), &alpha, product.b.data, prepared.b.get(),
                   product.a.data, prepared.a.get(), &beta, product.c.data, prepared.c.get(), product.c.data,
                   prepared.c.get(), &prepared.algorithm, workspace, workspace_bytes(product), queue.stream);
}

}  // namespace trainer::internal::cuda
