// Copies, scans, scalings and a small GEMM on column-major matrices. A block is 32 lanes by 8 warps. Lanes
// run down a column, so that their loads coalesce, and a block takes 32 x 32 tiles, or whole columns, in
// turn:
//
//              warp 0  1  ..  7  0  1  ..
//     lane  0       .  .      .  .  .
//           :       :  :      :  :  :
//          31       .  .      .  .  .
#include "dense_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "../check.hpp"

namespace trainer::internal::cuda {
namespace {

using Size = std::int64_t;
using Key = unsigned long long;

// Every block is a warp wide and eight high, and takes square tiles or whole columns in turn.
constexpr int tile = 32;
constexpr int warps = 8;
constexpr int threads = tile * warps;

constexpr Size tiles_in(Size extent) { return (extent + tile - 1) / tile; }

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Size pieces, cudaStream_t stream, Arguments... arguments) {
  const auto blocks = static_cast<unsigned>(std::min<Size>(pieces, 1 << 20));
  kernel<<<blocks, dim3(tile, warps), 0, stream>>>(arguments...);
  check(cudaGetLastError(), "launching a kernel of linalg");
}

template <class Visit>
__device__ void for_tiles(Size rows, Size columns, Visit visit) {
  const Size high = tiles_in(rows), count = high * tiles_in(columns);
  for (Size index = blockIdx.x; index < count; index += gridDim.x)
    visit(index % high * tile, index / high * tile);
}

__device__ bool in_part(Part part, Size row, Size column) {
  return part == Part::all || (part == Part::lower ? row >= column : row <= column);
}

/// Reads a tile as [column][row], along whichever side is contiguous. All that lies outside is zero.
template <class T>
__device__ void load_tile(T (&to)[tile][tile + 1], Strided<T> from, Size top, Size left, Part part) {
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < tile; pass += warps) {
    const int across = pass + threadIdx.y;
    const int i = from.row_step == 1 ? threadIdx.x : across, j = from.row_step == 1 ? across : threadIdx.x;
    const Size row = top + i, column = left + j;
    const bool inside = row < from.rows && column < from.columns && in_part(part, row, column);
    to[j][i] = inside ? from.data[row * from.row_step + column * from.column_step] : T{0};
  }
  __syncthreads();
}

template <class T>
__global__ void transposing_copy_kernel(Strided<T> from, Dense<T> to, Part part, Rest rest) {
  __shared__ T values[tile][tile + 1];
  for_tiles(to.rows, to.columns, [&](Size top, Size left) {
    load_tile(values, from, top, left, part);
    for (int j = threadIdx.y; j < tile; j += warps) {
      const Size row = top + threadIdx.x, column = left + j;
      if (row < to.rows && column < to.columns && (rest == Rest::zeroed || in_part(part, row, column)))
        to.data[column * to.rows + row] = values[j][threadIdx.x];
    }
  });
}

// A straight copy goes by long runs down a column, with all of a thread's loads in flight at once.
constexpr int loads = 16;
constexpr Size runs_in(Size rows) { return (rows + loads * threads - 1) / (loads * threads); }

template <class T>
__global__ void copy_kernel(Strided<T> from, Dense<T> to, Part part, Rest rest) {
  const bool in_place = from.data == to.data;
  const Size runs = runs_in(to.rows);
  for (Size index = blockIdx.x; index < runs * to.columns; index += gridDim.x) {
    const Size column = index / runs,
               first = index % runs * loads * threads + threadIdx.y * tile + threadIdx.x;
    T values[loads];
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      const Size row = first + i * threads;
      const bool wanted = row < to.rows && !in_place && in_part(part, row, column);
      values[i] = wanted ? from.data[row * from.row_step + column * from.column_step] : T{0};
    }
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      const Size row = first + i * threads;
      if (row < to.rows && (in_part(part, row, column) ? !in_place : rest == Rest::zeroed))
        to.data[column * to.rows + row] = values[i];
    }
  }
}

// Magnitudes order as their bits do, with infinity and NaN on top.
__device__ Key magnitude_key(float x) { return __float_as_uint(x) & 0x7FFFFFFFU; }
__device__ Key magnitude_key(double x) { return static_cast<Key>(__double_as_longlong(x)) << 1 >> 1; }

template <class T>
__device__ T magnitude_of(Key key) {
  if constexpr (sizeof(T) == 4) {
    return __uint_as_float(static_cast<unsigned>(key));
  } else {
    return __longlong_as_double(static_cast<long long>(key));
  }
}

/// The greatest key of the rows in [first, last), for all threads of the block.
template <class KeyOf>
__device__ Key greatest_key(Size first, Size last, KeyOf key_of) {
  __shared__ Key by_warp[warps];
  Key key = 0;
#pragma unroll 4
  for (Size row = first + threadIdx.y * tile + threadIdx.x; row < last; row += threads)
    key = max(key, key_of(row));
  for (int lanes = tile / 2; lanes > 0; lanes /= 2) key = max(key, __shfl_xor_sync(~0U, key, lanes));
  __syncthreads();
  if (threadIdx.x == 0) by_warp[threadIdx.y] = key;
  __syncthreads();
  for (const Key other : by_warp) key = max(key, other);
  return key;
}

template <class T>
__device__ T largest_magnitude(const T* column, Size first, Size last) {
  return magnitude_of<T>(greatest_key(first, last, [&](Size row) { return magnitude_key(column[row]); }));
}

template <class T>
__global__ void magnitudes_kernel(Dense<T> a, Part part, T* largest) {
  for (Size j = blockIdx.x; j < a.columns; j += gridDim.x) {
    const Size last = part == Part::upper && j < a.rows ? j + 1 : a.rows;
    const T found = largest_magnitude(a.data + j * a.rows, part == Part::lower ? j : 0, last);
    if (threadIdx.x == 0 && threadIdx.y == 0) largest[j] = found;
  }
}

template <class T>
__global__ void row_magnitudes_kernel(Dense<T> a, T* largest) {
  __shared__ Key by_warp[warps][tile];
  for_tiles(a.rows, 1, [&](Size top, Size) {
    const Size row = top + threadIdx.x;
    Key key = 0;
#pragma unroll 8
    for (Size j = threadIdx.y; j < (row < a.rows ? a.columns : 0); j += warps)
      key = max(key, magnitude_key(a.data[j * a.rows + row]));
    __syncthreads();
    by_warp[threadIdx.y][threadIdx.x] = key;
    __syncthreads();
    for (int warp = 0; warp < warps; ++warp) key = max(key, by_warp[warp][threadIdx.x]);
    if (threadIdx.y == 0 && row < a.rows) largest[row] = magnitude_of<T>(key);
  });
}

template <class From, class To>
__global__ void convert_kernel(const From* from, To* to, Size count) {
  const Size first = Size{blockIdx.x} * threads + threadIdx.y * tile + threadIdx.x;
  for (Size i = first; i < count; i += Size{gridDim.x} * threads) to[i] = static_cast<To>(from[i]);
}

template <class T>
__global__ void signs_kernel(Dense<T> a, T tie_factor, T* signs) {
  for (Size j = blockIdx.x; j < a.columns; j += gridDim.x) {
    const T* column = a.data + j * a.rows;
    const T tied = largest_magnitude(column, 0, a.rows) * tie_factor;
    // The earliest tied row has the greatest key, and its sign in the lowest bit.
    const Key leader = greatest_key(0, a.rows, [&](Size row) {
      return fabs(column[row]) >= tied ? static_cast<Key>(2 * (a.rows - row) + (column[row] < 0)) : Key{0};
    });
    if (threadIdx.x == 0 && threadIdx.y == 0) signs[j] = leader % 2 == 1 ? -1 : 1;
  }
}

template <class T>
__global__ void scale_kernel(Dense<T> a, Along along, const T* factors) {
  for_tiles(a.rows, a.columns, [&](Size top, Size left) {
    const Size row = top + threadIdx.x;
    for (Size column = left + threadIdx.y; row < a.rows && column < a.columns && column < left + tile;
         column += warps)
      a.data[column * a.rows + row] *= factors[along == Along::rows ? row : column];
  });
}

template <class T>
__global__ void multiply_kernel(Strided<T> a, Strided<T> b, Dense<T> c) {
  __shared__ T of_a[tile][tile + 1], of_b[tile][tile + 1];
  for_tiles(c.rows, c.columns, [&](Size top, Size left) {
    double sums[tile / warps] = {};  // over tiles, of which a tall matrix has very many
    for (Size inner = 0; inner < b.rows; inner += tile) {
      load_tile(of_a, a, top, inner, Part::all);
      load_tile(of_b, b, inner, left, Part::all);
      for (int pass = 0; pass < tile / warps; ++pass) {
        T sum = 0;
        for (int k = 0; k < tile; ++k) sum += of_a[k][threadIdx.x] * of_b[pass * warps + threadIdx.y][k];
        sums[pass] += sum;
      }
    }
    for (int pass = 0; pass < tile / warps; ++pass) {
      const Size row = top + threadIdx.x, column = left + pass * warps + threadIdx.y;
      if (row < c.rows && column < c.columns) c.data[column * c.rows + row] = static_cast<T>(sums[pass]);
    }
  });
}

template <class T>
__global__ void spoil_kernel(const int* info, T* entry) {
  if (*info != 0 && threadIdx.x == 0 && threadIdx.y == 0) *entry = NAN;
}

template <class T>
Size tiles_of(Dense<T> a) {
  return tiles_in(a.rows) * tiles_in(a.columns);
}

}  // namespace

template <class T>
void DenseKernels<T>::copy(Strided<T> from, Dense<T> to, Part part, Rest rest) {
  if (from.row_step == 1 || to.columns == 1)
    return launch(copy_kernel<T>, runs_in(to.rows) * to.columns, stream, from, to, part, rest);
  launch(transposing_copy_kernel<T>, tiles_of(to), stream, from, to, part, rest);
}

template <class T>
void DenseKernels<T>::magnitudes(Dense<T> a, Part part, T* largest) {
  launch(magnitudes_kernel<T>, a.columns, stream, a, part, largest);
}

template <class T>
void DenseKernels<T>::row_magnitudes(Dense<T> a, T* largest) {
  launch(row_magnitudes_kernel<T>, tiles_in(a.rows), stream, a, largest);
}

template <class T>
void DenseKernels<T>::widen(const T* from, double* to, Size count) {
  launch(convert_kernel<T, double>, runs_in(count), stream, from, to, count);
}

template <class T>
void DenseKernels<T>::narrow(const double* from, T* to, Size count) {
  launch(convert_kernel<double, T>, runs_in(count), stream, from, to, count);
}

template <class T>
void DenseKernels<T>::find_signs(Dense<T> a, T* signs) {
  launch(signs_kernel<T>, a.columns, stream, a, T{tie_factor}, signs);
}

template <class T>
void DenseKernels<T>::scale_by(Dense<T> a, Along along, const T* factors) {
  launch(scale_kernel<T>, tiles_of(a), stream, a, along, factors);
}

template <class T>
void DenseKernels<T>::multiply(Dense<T> a, bool transpose_a, Dense<T> b, Dense<T> c) {
  const Strided<T> left{a.data, c.rows, b.rows, transpose_a ? a.rows : 1, transpose_a ? 1 : a.rows};
  launch(multiply_kernel<T>, tiles_of(c), stream, left, Strided<T>{b.data, b.rows, b.columns, 1, b.rows}, c);
}

template <class T>
void DenseKernels<T>::spoil_unless_zero(const int* info, T* entry) {
  launch(spoil_kernel<T>, 1, stream, info, entry);
}

template struct DenseKernels<float>;
template struct DenseKernels<double>;

}  // namespace trainer::internal::cuda
