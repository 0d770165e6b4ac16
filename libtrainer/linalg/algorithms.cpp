// Each operation, written once for all devices: its checks, its scaling and its signs.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>

#include "internal/job.hpp"

namespace trainer::linalg {
namespace {

using detail::concat;
using internal::Along;
using internal::Part;
using internal::Rest;

template <class T>
class Algorithms {
 public:
  Algorithms(internal::DenseOps<T>& ops, Memory& memory) : ops_(ops), memory_(memory) {}

  Answer<T> cholesky(const View<T>& input) {
    if (const Matrix<T> l = load(input, Part::lower, Rest::left); factor_in_place(l)) return {{l}, l.rows};
    // An entry that isn't finite spoils the pivot of its row, so only a failure calls for a scan.
    require_finite(load(input, Part::lower), Part::lower, "a");
    throw NotPositiveDefinite(
        "the matrix is not positive definite to working precision; add to its diagonal, or use lu_solve or "
        "least_squares");
  }

  Answer<T> cholesky_solve(const View<T>& factor, const View<T>& right) {
    // The factor is only read, and copying it would take as long as solving.
    const bool ready = factor.location == memory_.location() && factor.order == Order::column_major &&
                       factor.column_step() == factor.rows;
    const Matrix<T> l = ready ? Matrix<T>{factor, nullptr} : load(factor, Part::lower);
    Matrix<T> x = load(right);
    bool finite = true;
    if (x.columns > 0) {
      ops_.cholesky_solve(dense(l), dense(x));
      // So would scanning it. But each of its entries is multiplied by one of a column of x, or divides one,
      // so if none of those is zero, any fault shows in x.
      const std::vector<T> first = read({{x.data, x.rows, 1}, nullptr});
      finite = x.columns == 1 ? is_finite(first) : is_finite(x);
      if (finite && std::ranges::all_of(first, [](T entry) { return std::isnormal(entry); }))
        return {{x}, l.rows};
    }
    require_finite(l, Part::lower, "l");
    if (!finite) {
      x = {};
      require_finite(load(right), Part::all, "b");
    }
    const std::vector<T> pivots = read_diagonal(l);
    if (std::ranges::find(pivots, T{0}) != pivots.end())
      throw Singular("the factor l has a zero on its diagonal; pass the result of cholesky");
    if (!finite) overflow();
    return {{x}, l.rows};
  }

  Answer<T> lu_solve(const View<T>& input, const View<T>& right) {
    const Matrix<T> a = load(input), x = load(right);
    require_finite(a, Part::all, "a");
    require_finite(x, Part::all, "b");
    ops_.lu_solve(dense(a), dense(x));
    // Whether a lost pivot comes out as exactly zero depends on the order of operations.
    const std::vector<T> pivots = read_diagonal(a), sizes = magnitudes(a, Part::upper);
    const T noise = 2 * std::sqrt(static_cast<T>(a.rows)) * epsilon;
    for (std::size_t i = 0; i < pivots.size(); ++i) {
      if (!std::isfinite(sizes[i])) overflow();
      if (std::abs(pivots[i]) <= noise * sizes[i])
        throw Singular("the matrix is singular to working precision; least_squares solves such systems");
    }
    return solution(x, a.rows);
  }

  Answer<T> qr(const View<T>& input) {
    Matrix<T> q = load(input);
    const T scale = normalise(q, Part::all);
    const std::int64_t k = std::min(q.rows, q.columns);
    const Matrix<T> r = make(k, q.columns);
    ops_.qr(dense(q), dense(r));
    if (q.columns > k) q = load({q.data, k, k, Order::column_major, 0, q.location});
    std::vector<T> factors = read_diagonal(r);
    for (T& factor : factors) factor = factor < 0 ? -1 : 1;
    ops_.scale(dense(q), Along::columns, factors);
    for (T& factor : factors) factor *= scale;
    ops_.scale(dense(r), Along::rows, factors);
    if (scale > 1 && !is_finite(r)) overflow();
    return {{q, r}, k};
  }

  Answer<T> symmetric_eigen(const View<T>& input) {
    const Matrix<T> vectors = load(input, Part::lower), values = make(input.rows, 1);
    const T scale = normalise(vectors, Part::lower);
    if (!ops_.symmetric_eigen(dense(vectors), dense(values).data)) no_convergence();
    restore(values, scale);
    ops_.scale(dense(vectors), Along::columns, signs(vectors));
    return {{values, vectors}, values.rows};
  }

  Answer<T> svd(const View<T>& input) {
    auto [u, values, vt, scale] = tall_svd(input);
    restore(values, scale);
    if (input.rows < input.columns) {
      u = load(u.transposed());
      vt = load(vt.transposed());
      std::swap(u, vt);
    }
    const std::vector<T> factors = signs(u);
    ops_.scale(dense(u), Along::columns, factors);
    ops_.scale(dense(vt), Along::rows, factors);
    return {{u, values, vt}, values.rows};
  }

  Answer<T> least_squares(const View<T>& input, const View<T>& right, const LeastSquaresOptions& options) {
    const auto [u, values, vt, scale] = tall_svd(input);
    const Matrix<T> b = load(right);
    require_finite(b, Part::all, "b");

    std::vector<T> gains = read(values);
    const double usual = 4 * epsilon * std::sqrt(static_cast<double>(u.rows));
    const double noise = gains[0] * (options.tolerance < 0 ? usual : options.tolerance);
    std::int64_t rank = 0;
    for (T& gain : gains) {
      const double value = static_cast<double>(gain) * scale;
      rank += gain > noise;
      gain = gain > noise ? static_cast<T>(1 / (value + options.ridge / value)) : 0;
    }

    const Matrix<T> weights = make(values.rows, b.columns), x = make(input.columns, b.columns);
    if (b.columns == 0) return {{x}, rank};
    const bool tall = input.rows >= input.columns;
    ops_.multiply(dense(tall ? u : vt), tall, dense(b), dense(weights));
    ops_.scale(dense(weights), Along::rows, gains);
    ops_.multiply(dense(tall ? vt : u), tall, dense(weights), dense(x));
    return solution(x, rank);
  }

  /// With an empty `a`, the only result that has elements is the x of least squares, which is zero.
  Answer<T> empty(const Job<T>& job) {
    require_finite(load(job.b), Part::all, "b");
    Answer<T> answer;
    const auto extents = result_extents(job.problem());
    for (std::size_t i = 0; i < extents.size(); ++i) {
      const std::vector<T> zeros(extents[i].rows * extents[i].columns);
      answer.parts[i] = load({zeros.data(), extents[i].rows, extents[i].columns, Order::column_major});
    }
    return answer;
  }

 private:
  static constexpr T epsilon = std::numeric_limits<T>::epsilon();

  bool factor_in_place(const Matrix<T>& a) {
    const std::int64_t n = a.rows;
    const Matrix<T> diagonals = make(n, 2);
    ops_.copy(diagonal_of(a), {dense(diagonals).data, n, 1}, Part::all, Rest::zeroed);
    if (!ops_.cholesky(dense(a))) return false;
    ops_.copy(strided(a), dense(a), Part::lower, Rest::zeroed);
    ops_.copy(diagonal_of(a), {dense(diagonals).data + n, n, 1}, Part::all, Rest::zeroed);
    // A pivot that rounding alone left positive would be negative on another device.
    const std::vector<T> both = read(diagonals);
    return std::equal(both.begin(), both.begin() + n, both.begin() + n,
                      [](double entry, double root) { return root * root > 4 * epsilon * entry; });
  }

  struct TallSvd {
    Matrix<T> u, values, vt;
    T scale;
  };

  /// Of the input, or of its transpose if it is wide. The values are yet to be multiplied by the scale.
  TallSvd tall_svd(const View<T>& input) {
    const Matrix<T> a = load(input.rows < input.columns ? input.transposed() : input);
    const TallSvd result{make(a.rows, a.columns), make(a.columns, 1), make(a.columns, a.columns),
                         normalise(a, Part::all)};
    if (!ops_.svd(dense(a), dense(result.u), dense(result.values).data, dense(result.vt))) no_convergence();
    return result;
  }

  static internal::Dense<T> dense(const Matrix<T>& a) { return {const_cast<T*>(a.data), a.rows, a.columns}; }
  static internal::Strided<T> strided(const View<T>& a) {
    return {a.data, a.rows, a.columns, a.row_step(), a.column_step()};
  }
  static internal::Strided<T> diagonal_of(const Matrix<T>& a) {
    return {a.data, std::min(a.rows, a.columns), 1, a.rows + 1, 0};
  }

  Matrix<T> make(std::int64_t rows, std::int64_t columns) { return make_matrix<T>(memory_, rows, columns); }

  /// A column-major copy of that part, to work in.
  Matrix<T> load(const View<T>& from, Part part = Part::all, Rest rest = Rest::zeroed) {
    if (from.rows == 0 || from.columns == 0) return make(from.rows, from.columns);
    const bool arrives = from.location != memory_.location();
    const Matrix<T> arrived = arrives ? copy_to(memory_, from, memory_) : Matrix<T>{from, nullptr};
    const bool in_place = arrives && from.order == Order::column_major;
    Matrix<T> to = in_place ? arrived : make(from.rows, from.columns);
    if (!in_place || part != Part::all) ops_.copy(strided(arrived), dense(to), part, rest);
    return to;
  }

  std::vector<T> read(const Matrix<T>& a) {
    std::vector<T> values(a.rows * a.columns);
    memory_.transfer(values.data(), a.data, values.size() * sizeof(T), values.size() * sizeof(T), 1);
    return values;
  }

  std::vector<T> read_diagonal(const Matrix<T>& a) {
    const Matrix<T> diagonal = make(std::min(a.rows, a.columns), 1);
    ops_.copy(diagonal_of(a), dense(diagonal), Part::all, Rest::zeroed);
    return read(diagonal);
  }

  std::vector<T> magnitudes(const Matrix<T>& a, Part part) {
    if (a.rows == 0 || a.columns == 0) return {};
    const Matrix<T> largest = make(a.columns, 1);
    ops_.magnitudes(dense(a), part, dense(largest).data);
    return read(largest);
  }

  std::vector<T> signs(const Matrix<T>& a) {
    std::vector<T> factors(a.columns);
    ops_.signs(dense(a), factors);
    return factors;
  }

  static bool is_finite(std::span<const T> values) {
    return std::ranges::all_of(values, [](T x) { return std::isfinite(x); });
  }
  bool is_finite(const Matrix<T>& a) { return is_finite(magnitudes(a, Part::all)); }

  /// Returns the largest magnitude.
  T require_finite(const Matrix<T>& a, Part part, const char* name) {
    const std::vector<T> largest = magnitudes(a, part);
    if (!is_finite(largest))
      throw NotFinite(concat(name, " holds a NaN or an infinity; remove or replace such entries"));
    return largest.empty() ? 0 : std::ranges::max(largest);
  }

  /// If squares of the entries could leave the range of T, divides by a power of two, which it returns.
  T normalise(const Matrix<T>& a, Part part) {
    constexpr int range = std::numeric_limits<T>::max_exponent - 2;
    int exponent = 0;
    std::frexp(require_finite(a, part, "a"), &exponent);
    if (std::abs(exponent) < range / 4) return 1;
    const T scale = std::ldexp(T{1}, std::clamp(exponent, -range, range));
    ops_.scale(dense(a), Along::columns, std::vector<T>(a.columns, 1 / scale));
    return scale;
  }

  void restore(const Matrix<T>& values, T scale) {
    if (scale == 1) return;
    ops_.scale(dense(values), Along::columns, {&scale, 1});
    if (!is_finite(values)) overflow();
  }

  Answer<T> solution(const Matrix<T>& x, std::int64_t rank) {
    if (!is_finite(x)) overflow();
    return {{x}, rank};
  }

  [[noreturn]] static void overflow() {
    throw NotFinite("the result overflows; scale the input, or compute in double");
  }
  [[noreturn]] static void no_convergence() {
    throw NoConvergence("the iteration did not converge; compute in double, or on another device");
  }

  internal::DenseOps<T>& ops_;
  Memory& memory_;
};

}  // namespace

template <class T>
Answer<T> compute(const Job<T>& job, internal::DenseOps<T>& ops, Memory& memory) {
  Algorithms<T> algorithms(ops, memory);
  if (is_empty(job.problem())) return algorithms.empty(job);
  switch (job.operation) {
    case Operation::cholesky:
      return algorithms.cholesky(job.a);
    case Operation::cholesky_solve:
      return algorithms.cholesky_solve(job.a, job.b);
    case Operation::lu_solve:
      return algorithms.lu_solve(job.a, job.b);
    case Operation::qr:
      return algorithms.qr(job.a);
    case Operation::least_squares:
      return algorithms.least_squares(job.a, job.b, job.fit);
    case Operation::symmetric_eigen:
      return algorithms.symmetric_eigen(job.a);
    case Operation::svd:
      return algorithms.svd(job.a);
  }
  throw InvalidArgument("unknown operation");
}

template Answer<float> compute(const Job<float>&, internal::DenseOps<float>&, Memory&);
template Answer<double> compute(const Job<double>&, internal::DenseOps<double>&, Memory&);

}  // namespace trainer::linalg
