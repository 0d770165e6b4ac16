// Each operation, written once for all devices: its checks, its scaling and its signs.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include <trainer/detail/messages.hpp>

#include "internal/job.hpp"

namespace trainer::linalg {
namespace {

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
    // Pivoting compares the entries of a column, which misleads if the rows are in different units, so uneven
    // rows are brought to one size first. What looks like uneven rows may be an uneven column, though; so
    // before a matrix counts as singular, it is also tried with its columns evened first, and as it is.
    enum class Evened { rows, columns_and_rows, nothing };
    for (const Evened evened : {Evened::rows, Evened::columns_and_rows, Evened::nothing}) {
      const Matrix<T> a = load(input), x = load(right);
      std::vector<int> of_columns, of_rows;
      if (evened == Evened::columns_and_rows) of_columns = evening_exponents(magnitudes(a, Part::all));
      shift(a, Along::columns, of_columns);
      if (evened != Evened::nothing) of_rows = evening_exponents(row_magnitudes(a));
      require_finite(x, Part::all, "b");
      shift(a, Along::rows, of_rows);
      shift(x, Along::rows, of_rows);
      ops_.lu_solve(dense(a), dense(x));
      if (has_sound_pivots(a)) {
        shift(x, Along::rows, of_columns);
        return solution(x, a.rows);
      }
      if (evened == Evened::columns_and_rows && of_columns.empty() && of_rows.empty()) break;
    }
    throw Singular("the matrix is singular to working precision; least_squares solves such systems");
  }

  Answer<T> qr(const View<T>& input) {
    Matrix<T> q = load(input);
    // Scaling a column scales only that of r, so each is brought into range by itself.
    std::vector<int> exponents = exponents_of(magnitudes(q, Part::all), "a");
    for (int& exponent : exponents) exponent = is_moderate(exponent) ? 0 : -exponent;
    shift(q, Along::columns, exponents);
    const std::int64_t k = std::min(q.rows, q.columns);
    const Matrix<T> r = make(k, q.columns);
    ops_.qr(dense(q), dense(r));
    if (q.columns > k) q = load({q.data, k, k, Order::column_major, 0, q.location});
    std::vector<T> factors = read_diagonal(r);
    for (T& factor : factors) factor = factor < 0 ? -1 : 1;
    ops_.scale(dense(q), Along::columns, factors);
    ops_.scale(dense(r), Along::rows, factors);
    for (int& exponent : exponents) exponent = -exponent;
    shift(r, Along::columns, exponents);
    if (std::ranges::max(exponents) > 0 && !is_finite(r)) overflow();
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

  Answer<T> least_squares(const Job<T>& job) {
    const TallSvd svd = tall_svd(job.a);
    const Matrix<T> b = load(job.b);
    std::vector<int> exponents = exponents_of(magnitudes(b, Part::all), "b");

    // The gains, b and x are each kept near 1 and get their size back at the end, so that only a true
    // overflow is one.
    const std::vector<T> values = read(svd.values);
    const std::vector<double> noise = noise_of(svd, values, job);
    std::vector<long double> exact(values.size());
    std::int64_t rank = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!(values[i] > noise[i])) continue;
      const long double value = static_cast<long double>(values[i]) * svd.scale;
      exact[i] = 1 / (value + job.fit.ridge / value);
      ++rank;
    }
    int gain_exponent = 0;
    std::frexp(std::ranges::max(exact), &gain_exponent);
    std::vector<T> gains(values.size());
    for (std::size_t i = 0; i < gains.size(); ++i)
      gains[i] = static_cast<T>(std::ldexp(exact[i], -gain_exponent));

    const Matrix<T> weights = make(svd.values.rows, b.columns), x = make(job.a.columns, b.columns);
    if (b.columns == 0) return {{x}, rank};
    for (int& exponent : exponents) exponent = is_moderate(exponent) ? 0 : -exponent;
    shift(b, Along::columns, exponents);
    const bool tall = job.a.rows >= job.a.columns;
    ops_.multiply(dense(tall ? svd.u : svd.vt), tall, dense(b), dense(weights));
    ops_.scale(dense(weights), Along::rows, gains);
    ops_.multiply(dense(tall ? svd.vt : svd.u), tall, dense(weights), dense(x));
    for (int& exponent : exponents) exponent = gain_exponent - exponent;
    shift(x, Along::columns, exponents);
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
  static constexpr int range =
      std::numeric_limits<T>::max_exponent - 2;  // 2^range and its inverse are normal

  /// Whether products of a few numbers near 2^exponent stay in range.
  static bool is_moderate(int exponent) { return std::abs(exponent) < range / 4; }

  /// Whether a lost pivot comes out as exactly zero depends on the order of operations.
  bool has_sound_pivots(const Matrix<T>& lu) {
    const std::vector<T> pivots = read_diagonal(lu), sizes = magnitudes(lu, Part::upper);
    const T noise = 2 * std::sqrt(static_cast<T>(lu.rows)) * epsilon;
    for (std::size_t i = 0; i < pivots.size(); ++i) {
      if (!std::isfinite(sizes[i])) overflow();
      if (std::abs(pivots[i]) <= noise * sizes[i]) return false;
    }
    return true;
  }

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

  /// For each singular value, the size up to which rounding alone may have made it.
  std::vector<double> noise_of(const TallSvd& svd, const std::vector<T>& values, const Job<T>& job) {
    const double of_solver = 4 * epsilon * std::sqrt(static_cast<double>(svd.u.rows));
    std::vector<double> noise(values.size(),
                              values[0] * (job.fit.tolerance < 0 ? of_solver : job.fit.tolerance));
    if (job.fit.tolerance >= 0 || !job.from_floats) return noise;

    // Rounding each entry to float moves a value by eps |u|' |a| |v| at most. That doesn't grow as rows are
    // repeated, and a row or column in small units has small errors. No reach exceeds the norm of a.
    constexpr double of_entries = 2 * std::numeric_limits<float>::epsilon();
    if (values.back() > of_entries * std::sqrt(static_cast<double>(values.size())) * values[0]) return noise;
    const std::vector<double> left = reach(svd.u, false, values), right = reach(svd.vt, true, values);
    for (std::size_t i = 0; i < noise.size(); ++i) noise[i] += of_entries * std::min(left[i], right[i]);
    return noise;
  }

  /// A bound on |u|' |a| |v| for each column u of the factor: its magnitudes, weighted by the norms of the
  /// rows of a.
  std::vector<double> reach(const Matrix<T>& factor, bool transposed, const std::vector<T>& values) {
    const std::vector<T> entries = read(factor);
    const View<T> stored{entries.data(), factor.rows, factor.columns, Order::column_major};
    const View<T> u = transposed ? stored.transposed() : stored;
    std::vector<double> sums(values.size());
    for (std::int64_t i = 0; i < u.rows; ++i) {
      double squares = 0;
      for (std::int64_t j = 0; j < u.columns; ++j) squares += u(i, j) * values[j] * u(i, j) * values[j];
      const double norm = std::sqrt(squares);
      for (std::int64_t j = 0; j < u.columns; ++j) sums[j] += std::abs(u(i, j)) * norm;
    }
    return sums;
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

  std::vector<T> row_magnitudes(const Matrix<T>& a) {
    const Matrix<T> largest = make(a.rows, 1);
    ops_.row_magnitudes(dense(a), dense(largest).data);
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

  static void require_finite(std::span<const T> magnitudes, const char* name) {
    require<NotFinite>(is_finite(magnitudes), name,
                       " holds a NaN or an infinity; remove or replace such entries");
  }

  /// Returns the largest magnitude.
  T require_finite(const Matrix<T>& a, Part part, const char* name) {
    const std::vector<T> largest = magnitudes(a, part);
    require_finite(largest, name);
    return largest.empty() ? 0 : std::ranges::max(largest);
  }

  static std::vector<int> exponents_of(const std::vector<T>& magnitudes, const char* name) {
    require_finite(magnitudes, name);
    std::vector<int> exponents(magnitudes.size());
    for (std::size_t i = 0; i < exponents.size(); ++i) std::frexp(magnitudes[i], &exponents[i]);
    return exponents;
  }

  /// Those that bring all of the magnitudes of a near 1; none if they are alike and moderate already.
  static std::vector<int> evening_exponents(const std::vector<T>& magnitudes) {
    std::vector<int> exponents = exponents_of(magnitudes, "a");
    const auto [lowest, highest] = std::ranges::minmax(exponents);
    if (highest - lowest <= 3 && is_moderate(highest)) return {};
    for (int& exponent : exponents) exponent = -exponent;
    return exponents;
  }

  /// Multiplies each row or column by 2 to its exponent, which loses no bit, in steps that T can hold.
  void shift(const Matrix<T>& a, Along along, std::vector<int> exponents) {
    std::vector<T> factors(exponents.size());
    while (a.columns > 0 && std::ranges::count(exponents, 0) < std::ssize(exponents)) {
      for (std::size_t i = 0; i < exponents.size(); ++i) {
        const int step = std::clamp(exponents[i], -range, range);
        factors[i] = std::ldexp(T{1}, step);
        exponents[i] -= step;
      }
      ops_.scale(dense(a), along, factors);
    }
  }

  /// If squares of the entries could leave the range of T, divides by a power of two, which it returns.
  T normalise(const Matrix<T>& a, Part part) {
    int exponent = 0;
    std::frexp(require_finite(a, part, "a"), &exponent);
    if (is_moderate(exponent)) return 1;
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

  [[noreturn]] static void no_convergence() {
    throw NoConvergence("the iteration did not converge; compute in double, or on another device");
  }

  internal::DenseOps<T>& ops_;
  Memory& memory_;
};

}  // namespace

void overflow() { throw NotFinite("the result overflows; scale the input, or compute in double"); }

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
      return algorithms.least_squares(job);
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
