// The matrix product. Part of vector_kernels.cpp.
//
// A tile of c stays in registers while its rows of a meet one panel of b. The panel stays in the first-level
// cache for all tiles below each other, which meanwhile fetch the next panel.

constexpr int panel_width = 2 * lanes;
/// Two sums a row, two vectors of b and one of a must fit the registers: 16 on x86 before AVX-512, or 32.
constexpr int tile_height = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 6 : 8;
constexpr int deepest_pass = 320;

struct Tile {
  int depth;
  const float* a;
  std::int64_t a_stride;
  const float* b;
  Matrix<float> c;
  Matrix<const float> addend;
  const float* upcoming;  ///< What to fetch meanwhile, advancing by `upcoming_step` every four of the depth.
  std::int64_t upcoming_step;
};

template <int height, bool tiled>
void multiply_tile(const Tile& tile) {
  Vector left[height];
  Vector right[height];
#pragma GCC unroll 8
  for (int row = 0; row < height; ++row) {
    left[row] = right[row] = hn::Zero(floats);
    __builtin_prefetch(tile.c[row], 1);
    __builtin_prefetch(tile.c[row] + panel_width - 1, 1);
  }

  const std::int64_t row_stride = tiled ? 1 : tile.a_stride;
  constexpr int depth_stride = tiled ? tile_height : 1;
  const float* a = tile.a;
  const float* b = tile.b;
  const auto accumulate = [&](int k) HWY_ATTR {
    const Vector b_left = load(b + k * panel_width);
    const Vector b_right = load(b + k * panel_width + lanes);
#pragma GCC unroll 8
    for (int row = 0; row < height; ++row) {
      const Vector factor = splat(a[row * row_stride + k * depth_stride]);
      left[row] = hn::MulAdd(factor, b_left, left[row]);
      right[row] = hn::MulAdd(factor, b_right, right[row]);
    }
  };
  const float* upcoming = tile.upcoming;
  for (int count = tile.depth / 4; count > 0; --count, a += 4 * depth_stride, b += 4 * panel_width) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += tile.upcoming_step;
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) accumulate(k);
  }
  for (int count = tile.depth % 4; count > 0; --count, a += depth_stride, b += panel_width) accumulate(0);

  const Matrix<float> c = tile.c;
  const Matrix<const float> addend = tile.addend;
#pragma GCC unroll 8
  for (int row = 0; row < height; ++row) {
    store(left[row] + load(addend[row]), c[row]);
    store(right[row] + load(addend[row] + lanes), c[row] + lanes);
  }
}

using TileFunction = void (*)(const Tile&);

template <bool tiled, int... index>
constexpr std::array<TileFunction, tile_height> tiles_by_height(
    std::integer_sequence<int, index...> /*all*/) {
  return {multiply_tile<index + 1, tiled>...};
}

constexpr std::array tile_functions{tiles_by_height<false>(std::make_integer_sequence<int, tile_height>()),
                                    tiles_by_height<true>(std::make_integer_sequence<int, tile_height>())};

/// The last columns of c, which don't fill a panel, go through a copy that does.
void multiply_narrow_tile(TileFunction function, Tile tile, int height, int columns) {
  std::array<float, tile_height * panel_width> storage{};
  const Matrix<float> whole{storage.data(), panel_width};
  const Matrix<float> c = tile.c;
  copy_rows({tile.addend}, height, columns, {whole});
  tile.addend = tile.c = whole;
  function(tile);
  copy_rows({whole}, height, columns, {c});
}

void multiply(const Multiplication& job) {
  static constexpr std::array<float, panel_width> zeros{};
  if (job.rows == 0) return;
  const int tiles = divide_up(job.rows, tile_height);
  // Tiles of nearly equal height, because a low one can't hide the latency of its sums.
  const int low_height = job.a_is_tiled ? tile_height : job.rows / tiles;
  const int high_tiles = job.a_is_tiled ? 0 : job.rows % tiles;
  const int pass_depth = round_up(divide_up(job.depth, divide_up(job.depth, deepest_pass)), 4);
  const int upcoming_step = 4 * panel_width / tiles;

  for (int k = 0; k < job.depth; k += pass_depth) {
    const int depth = std::min(pass_depth, job.depth - k);
    const Matrix<const float> addend = k == 0 ? job.addend : Matrix<const float>(job.c);
    const auto panel = [&](int column, int at) {
      return job.b.from(column).data + std::int64_t{job.first_depth + at} * panel_width;
    };
    for (int column = 0; column < job.columns; column += panel_width) {
      const float* upcoming = column + panel_width < job.columns ? panel(column + panel_width, k)
                              : k + 2 * depth <= job.depth       ? panel(0, k + depth)
                                                                 : panel(column, k);
      for (int index = 0, row = 0; index < tiles; ++index) {
        const int height = std::min(low_height + (index < high_tiles ? 1 : 0), job.rows - row);
        const Tile tile{
            depth,
            job.a_is_tiled ? job.a.data + std::int64_t{row} * job.depth + k * tile_height : job.a[row] + k,
            job.a.stride,
            panel(column, k),
            job.c.from(row, column),
            addend.data == nullptr ? Matrix<const float>{zeros.data(), 0} : addend.from(row, column),
            upcoming + index * upcoming_step * (depth / 4),
            upcoming_step};
        const TileFunction function = tile_functions[job.a_is_tiled ? 1 : 0][height - 1];
        if (column + panel_width <= job.columns) {
          function(tile);
        } else {
          multiply_narrow_tile(function, tile, height, job.columns - column);
        }
        row += height;
      }
    }
  }
}
