// Large problems on a tuned LAPACK, loaded on demand: it starts a thread pool that small ones don't repay.
#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <trainer/detail/messages.hpp>

#include "internal/host_ops.hpp"
#include "internal/placement.hpp"
#include "internal/process_memory.hpp"
#include "internal/shared_library.hpp"
#include "internal/threads.hpp"

namespace trainer::linalg {
namespace {

using internal::Routine;
using internal::SharedLibrary;

// liblapack.so.3 is not among the names, because it may be the reference code, which is slower than Eigen.
std::optional<SharedLibrary> find_library() {
  std::vector<std::string> names{"libopenblas.so.0", "libflexiblas.so.3"};
  if (const char* chosen = std::getenv("TRAINER_LAPACK")) names = {chosen};
  for (const std::string& name : names) {
    try {
      SharedLibrary library(name);
      library.symbol<void()>("dgesdd_");  // some builds of OpenBLAS leave LAPACK out
      return library;
    } catch (const Unavailable&) {
      continue;
    }
  }
  return std::nullopt;
}

const std::optional<SharedLibrary>& lapack() {
  static const auto* const library = new std::optional(find_library());
  return *library;
}

/// OpenBLAS maps a buffer of 128 MiB for each of its threads, beside their stacks and heaps, and if a limit
/// refuses one, it tries again for ever.
bool has_room_for_lapack(std::size_t problem_bytes) {
  static const std::size_t threads = std::min(std::thread::hardware_concurrency(), 128U);
  return internal::may_map((threads + 1) * 208_MiB + problem_bytes);
}

template <class T>
class LapackOps final : public HostOps<T> {
 public:
  using Dense = internal::Dense<T>;

  explicit LapackOps(const SharedLibrary& library) : library_(library) {}

  void multiply(Dense a, bool transpose_a, Dense b, Dense c) override {
    call("gemm", transpose_a ? "T" : "N", "N", c.rows, c.columns, b.rows, T{1}, a.data, a.rows, b.data,
         b.rows, T{0}, c.data, c.rows);
  }

  bool cholesky(Dense a) override { return run("potrf", "L", a.rows, a.data, a.rows); }

  void cholesky_solve(Dense l, Dense b) override {
    run("potrs", "L", l.rows, b.columns, l.data, l.rows, b.data, b.rows);
  }

  void lu_solve(Dense a, Dense b) override {
    std::vector<int> pivots(a.rows);
    if (run("getrf", a.rows, a.rows, a.data, a.rows, pivots.data()) && b.columns > 0)
      run("getrs", "N", a.rows, b.columns, a.data, a.rows, pivots.data(), b.data, b.rows);
  }

  void qr(Dense a, Dense r) override {
    std::vector<T> tau(r.rows), work(qr_work(a.columns));
    run("geqrf", a.rows, a.columns, a.data, a.rows, tau.data(), work.data(), std::ssize(work));
    this->copy({a.data, r.rows, r.columns, 1, a.rows}, r, internal::Part::upper, internal::Rest::zeroed);
    run("orgqr", a.rows, r.rows, r.rows, a.data, a.rows, tau.data(), work.data(), std::ssize(work));
  }

  bool symmetric_eigen(Dense a, T* values) override {
    std::vector<T> work(eigen_work(a.rows));
    std::vector<int> indices(3 + 5 * a.rows);
    return run("syevd", "V", "L", a.rows, a.data, a.rows, values, work.data(), std::ssize(work),
               indices.data(), std::ssize(indices));
  }

  bool svd(Dense a, Dense u, T* values, Dense vt) override {
    std::vector<T> work(svd_work(a.rows, a.columns));
    std::vector<int> indices(8 * a.columns);
    return run("gesdd", "S", a.rows, a.columns, a.data, a.rows, values, u.data, u.rows, vt.data, vt.rows,
               work.data(), std::ssize(work), indices.data());
  }

  std::size_t workspace(Routine routine, std::int64_t rows, std::int64_t columns, std::int64_t) override {
    return work_elements(routine, rows, columns) * sizeof(T) + 16 * columns * sizeof(int);
  }

  static std::int64_t work_elements(Routine routine, std::int64_t rows, std::int64_t columns) {
    if (routine == Routine::qr) return qr_work(columns);
    if (routine == Routine::symmetric_eigen) return eigen_work(rows);
    return routine == Routine::svd ? svd_work(rows, columns) : 0;
  }

 private:
  // The documented minimum and room for panels. LAPACK's own query rounds large sizes down in float.
  static constexpr std::int64_t panel = 64;
  static std::int64_t qr_work(std::int64_t n) { return panel * n; }
  static std::int64_t eigen_work(std::int64_t n) { return 2 * n * n + (6 + panel) * n + 2 * panel * panel; }
  static std::int64_t svd_work(std::int64_t m, std::int64_t n) {
    return 4 * n * n + 7 * n + panel * (std::min(m, 2 * n) + n + 2 * panel);
  }

  // Fortran takes all by address, integers in 32 bits, and then the length of each string.
  static int lowered(std::int64_t size) { return static_cast<int>(size); }
  static T lowered(T scalar) { return scalar; }
  static const void* lowered(const void* address) { return address; }
  template <class Value>
  static const void* address_of(const Value& value) {
    if constexpr (std::is_pointer_v<Value>) {
      return value;
    } else {
      return &value;
    }
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    using Function = void(decltype(address_of(lowered(arguments)))..., std::size_t, std::size_t);
    const std::string symbol = concat(std::same_as<T, float> ? 's' : 'd', name, '_');
    Function* const function = library_.symbol<Function>(symbol.c_str());
    auto work = [&] { function(address_of(lowered(arguments))..., 1, 1); };
    // OpenBLAS's threaded LU recurses eight times, with half a mebibyte in each frame.
    internal::call_with_stack(
        6_MiB,
        [](void* erased) -> void* {
          (*static_cast<decltype(work)*>(erased))();
          return nullptr;
        },
        &work);
  }

  /// Calls a routine whose last argument is its status, and says whether it succeeded.
  template <class... Arguments>
  bool run(const char* name, Arguments... arguments) {
    int info = 0;
    call(name, arguments..., &info);
    require<Error>(info >= 0, "LAPACK's ", name, " refused argument ", -info,
                   "; set TRAINER_LAPACK=none to use Eigen alone");
    return info == 0;
  }

  const SharedLibrary& library_;
};

}  // namespace

template <class T>
std::unique_ptr<HostOps<T>> make_host_ops(const Problem& problem, const SolverOptions& options) {
  constexpr double lapack_from = 128;  // below this size Eigen takes about a millisecond
  const RoutineCall call = routine_of(problem);
  const std::int64_t work = LapackOps<T>::work_elements(call.routine, call.rows, call.columns);
  const std::int64_t largest = std::max(call.rows * std::max(call.columns, call.right_sides), work);
  if (!options.repeatable && equivalent_size(problem) + 0.5 >= lapack_from && std::in_range<int>(largest) &&
      has_room_for_lapack(peak_bytes(problem, Location::host, work * sizeof(T)))) {
    if (const std::optional<SharedLibrary>& library = lapack())
      return std::make_unique<LapackOps<T>>(*library);
  }
  return std::make_unique<HostOps<T>>();
}

template std::unique_ptr<HostOps<float>> make_host_ops(const Problem&, const SolverOptions&);
template std::unique_ptr<HostOps<double>> make_host_ops(const Problem&, const SolverOptions&);

}  // namespace trainer::linalg
