// bench-cusolver [N [float|double [OPERATION...]]]: linalg on device matrices against the bare cuSOLVER
// calls.
//
// The bare calls have their handle and workspace ready, and their input put back before the clock starts.
#include <cusolverDn.h>

#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>

#include "../linalg_cases.hpp"

namespace {

using namespace trainer::linalg;
namespace bench = trainer::bench;

void check(int status) {
  if (status != 0) throw std::runtime_error("a CUDA or cuSOLVER call failed with " + std::to_string(status));
}

template <class T>
std::shared_ptr<T> device_array(std::size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return {static_cast<T*>(memory), cudaFree};
}

template <class T>
double bare_ms(Operation operation, const Matrix<T>& input, const Matrix<T>& right) {
  constexpr cudaDataType type = sizeof(T) == 4 ? CUDA_R_32F : CUDA_R_64F;
  constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
  constexpr cusolverEigMode_t vectors = CUSOLVER_EIG_MODE_VECTOR;
  const std::int64_t n = input.rows, sides = right.columns;
  const auto m = static_cast<int>(n);
  const auto matrices = device_array<T>(4 * n * n + n);
  const auto integers = device_array<std::int64_t>(n + 1);
  T *a = matrices.get(), *b = a + n * n, *u = b + n * n, *vt = u + n * n, *values = vt + n * n;
  std::int64_t* pivots = integers.get();
  int* info = reinterpret_cast<int*>(pivots + n);
  cusolverDnHandle_t h = nullptr;
  cusolverDnParams_t p = nullptr;
  check(cusolverDnCreate(&h));
  check(cusolverDnCreateParams(&p));

  std::size_t bytes = 0, host_bytes = 0;
  void *work = nullptr, *host = nullptr;
  std::function<void()> call;
  if (operation == Operation::cholesky) {
    check(cusolverDnXpotrf_bufferSize(h, p, lower, n, type, a, n, type, &bytes, &host_bytes));
    call = [&] {
      check(cusolverDnXpotrf(h, p, lower, n, type, a, n, type, work, bytes, host, host_bytes, info));
    };
  } else if (operation == Operation::cholesky_solve) {
    call = [&] { check(cusolverDnXpotrs(h, p, lower, n, sides, type, a, n, type, b, n, info)); };
  } else if (operation == Operation::lu_solve) {
    check(cusolverDnXgetrf_bufferSize(h, p, n, n, type, a, n, type, &bytes, &host_bytes));
    call = [&] {
      check(cusolverDnXgetrf(h, p, n, n, type, a, n, pivots, type, work, bytes, host, host_bytes, info));
      check(cusolverDnXgetrs(h, p, CUBLAS_OP_N, n, sides, type, a, n, pivots, type, b, n, info));
    };
  } else if (operation == Operation::qr) {
    const auto pick = [](auto single, auto wide) {
      return std::get<sizeof(T) == 4 ? 0 : 1>(std::pair(single, wide));
    };
    int elements = 0;
    check(cusolverDnXgeqrf_bufferSize(h, p, n, n, type, a, n, type, values, type, &bytes, &host_bytes));
    check(
        pick(cusolverDnSorgqr_bufferSize, cusolverDnDorgqr_bufferSize)(h, m, m, m, a, m, values, &elements));
    bytes = std::max(bytes, elements * sizeof(T));
    call = [&, elements, orgqr = pick(cusolverDnSorgqr, cusolverDnDorgqr)] {
      check(
          cusolverDnXgeqrf(h, p, n, n, type, a, n, type, values, type, work, bytes, host, host_bytes, info));
      check(orgqr(h, m, m, m, a, m, values, static_cast<T*>(work), elements, info));
    };
  } else if (operation == Operation::symmetric_eigen) {
    check(cusolverDnXsyevd_bufferSize(h, p, vectors, lower, n, type, a, n, type, values, type, &bytes,
                                      &host_bytes));
    call = [&] {
      check(cusolverDnXsyevd(h, p, vectors, lower, n, type, a, n, type, values, type, work, bytes, host,
                             host_bytes, info));
    };
  } else {  // least squares is set against the SVD alone
    check(cusolverDnXgesvd_bufferSize(h, p, 'S', 'S', n, n, type, a, n, type, values, type, u, n, type, vt, n,
                                      type, &bytes, &host_bytes));
    call = [&] {
      check(cusolverDnXgesvd(h, p, 'S', 'S', n, n, type, a, n, type, values, type, u, n, type, vt, n, type,
                             work, bytes, host, host_bytes, info));
    };
  }
  const auto device_space = device_array<std::byte>(bytes + 1);
  std::vector<std::byte> host_space(host_bytes);
  work = device_space.get();
  host = host_space.data();

  const auto timed = [&] {
    check(cudaMemcpy(a, input.data, n * n * sizeof(T), cudaMemcpyDefault));
    check(cudaMemcpy(b, right.data, n * sides * sizeof(T), cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
    return bench::milliseconds_of([&] {
      call();
      int outcome = 0;
      check(cudaMemcpy(&outcome, info, sizeof outcome, cudaMemcpyDeviceToHost));
      check(outcome);
    });
  };
  const double ms = bench::median_ms(timed);
  check(cusolverDnDestroyParams(p));
  check(cusolverDnDestroy(h));
  return ms;
}

template <class T>
void compare(const trainer::Context& context, Operation operation, std::int64_t n, std::int64_t sides) {
  Solver solver(context, {.placement = Placement::gpu});
  const auto small = bench::linalg_input<T>(operation, 256, 256);
  bench::run<T>(solver, operation, small, small);  // loads the kernels for both sides
  const auto a = bench::upload(context, bench::linalg_input<T>(operation, n, n));
  const auto b = bench::upload(context, bench::linalg_input<T>(Operation::qr, n, sides));
  const double ours = bench::median_ms(
      [&] { return bench::milliseconds_of([&] { bench::run<T>(solver, operation, a, b); }); });
  const double bare = bare_ms(operation, a, b);
  std::printf("%-16s %-6s n %lld, %4lld in b: linalg %9.3f ms, bare %9.3f ms, ratio %.3f\n",
              std::string(to_string(operation)).c_str(), sizeof(T) == 4 ? "float" : "double",
              static_cast<long long>(n), static_cast<long long>(sides), ours, bare, ours / bare);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::int64_t n = argc > 1 ? std::stoll(argv[1]) : 4096;
    const auto run = argc > 2 && std::string(argv[2]) == "double" ? compare<double> : compare<float>;
    std::vector<std::string> names(argv + std::min(argc, 3), argv + argc);
    if (names.empty())
      names = {"cholesky", "cholesky_solve", "lu_solve", "qr", "symmetric_eigen", "svd", "least_squares"};
    const trainer::Context context({.device = "cuda"});
    for (const std::string& name : names) {
      run(context, parse_operation(name), n, 1);
      if (parse_operation(name) == Operation::cholesky_solve) run(context, Operation::cholesky_solve, n, n);
    }
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
