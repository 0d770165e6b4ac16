#include "internal/host_ops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <new>

#include <trainer/detail/messages.hpp>

namespace trainer::linalg {
namespace {

using internal::Part;
using internal::Routine;

struct Range {
  std::int64_t first, last;
};

/// Which of the rows `within` belong to that part of a column.
Range rows_of(Part part, std::int64_t column, Range within) {
  const auto clamped = [&](std::int64_t row) { return std::clamp(row, within.first, within.last); };
  return {part == Part::lower ? clamped(column) : within.first,
          part == Part::upper ? clamped(column + 1) : within.last};
}

/// Magnitudes order as their bits do, with infinity and NaN on top.
template <class T>
auto magnitude_bits(T x) {
  return std::bit_cast<std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>(std::abs(x));
}

template <class T>
T largest_magnitude(const T* first, const T* last) {
  auto largest = magnitude_bits(T{0});
  for (; first != last; ++first) largest = std::max(largest, magnitude_bits(*first));
  return std::bit_cast<T>(largest);
}

}  // namespace

std::shared_ptr<void> Memory::allocate(std::size_t bytes) {
  static constexpr std::align_val_t alignment{64};
  void* block = operator new(bytes, alignment, std::nothrow);
  require<OutOfMemory>(block != nullptr, "the host has no room for a matrix of ", detail::format_bytes(bytes),
                       "; free some memory, or solve a smaller problem");
  return {block, [](void* done) { operator delete(done, alignment); }};
}

void Memory::transfer(void* to, const void* from, std::size_t stride, std::size_t bytes, std::size_t runs) {
  for (std::size_t run = 0; run < runs; ++run)
    std::memcpy(static_cast<char*>(to) + run * bytes, static_cast<const char*>(from) + run * stride, bytes);
}

Memory& heap() {
  static auto* const memory = new Memory;  // never destroyed, for threads that outlive main
  return *memory;
}

template <class T>
void HostOps<T>::copy(internal::Strided<T> from, Dense to, Part part, internal::Rest rest) {
  // A transposing copy goes by bands of rows, so that it uses each cache line before losing it.
  const std::int64_t band = from.row_step == 1 ? to.rows : 64 / sizeof(T);
  for (std::int64_t top = 0; top < to.rows; top += band) {
    const std::int64_t bottom = std::min(top + band, to.rows);
    for (std::int64_t j = 0; j < to.columns; ++j) {
      const auto [first, last] = rows_of(part, j, {top, bottom});
      const T* source = from.data + j * from.column_step;
      T* column = to.data + j * to.rows;
      if (source != column) {
        for (std::int64_t i = first; i < last; ++i) column[i] = source[i * from.row_step];
      }
      if (rest == internal::Rest::left) continue;
      std::fill(column + top, column + first, T{0});
      std::fill(column + last, column + bottom, T{0});
    }
  }
}

template <class T>
void HostOps<T>::magnitudes(Dense a, Part part, T* largest) {
  for (std::int64_t j = 0; j < a.columns; ++j) {
    const auto [first, last] = rows_of(part, j, {0, a.rows});
    largest[j] = largest_magnitude(a.data + j * a.rows + first, a.data + j * a.rows + last);
  }
}

template <class T>
void HostOps<T>::row_magnitudes(Dense a, T* largest) {
  std::fill_n(largest, a.rows, T{0});
  for (const T* column = a.data; column != a.data + a.rows * a.columns; column += a.rows) {
    for (std::int64_t i = 0; i < a.rows; ++i)
      largest[i] = std::bit_cast<T>(std::max(magnitude_bits(largest[i]), magnitude_bits(column[i])));
  }
}

template <class T>
void HostOps<T>::signs(Dense a, std::span<T> signs) {
  for (std::int64_t j = 0; j < a.columns; ++j) {
    const T* column = a.data + j * a.rows;
    const T tied = largest_magnitude(column, column + a.rows) * internal::tie_factor;
    const T* leader = std::find_if(column, column + a.rows - 1, [&](T x) { return std::abs(x) >= tied; });
    signs[j] = *leader < 0 ? -1 : 1;
  }
}

template <class T>
void HostOps<T>::scale(Dense a, internal::Along along, std::span<const T> factors) {
  for (std::int64_t j = 0; j < a.columns; ++j) {
    T* column = a.data + j * a.rows;
    if (along == internal::Along::rows) {
      for (std::int64_t i = 0; i < a.rows; ++i) column[i] *= factors[i];
    } else if (const T factor = factors[j]; factor != 1) {
      for (std::int64_t i = 0; i < a.rows; ++i) column[i] *= factor;
    }
  }
}

template <class T>
std::size_t HostOps<T>::workspace(Routine routine, std::int64_t rows, std::int64_t columns,
                                  std::int64_t right_sides) {
  // Eigen works on copies in double, and its SVD keeps several more.
  const std::int64_t copies =
      routine == Routine::svd ? 5 * rows * columns + 8 * columns * columns : 2 * rows * columns;
  return static_cast<std::size_t>(copies + 2 * rows * right_sides) * sizeof(double);
}

template class HostOps<float>;
template class HostOps<double>;

}  // namespace trainer::linalg
