// The GEMM. Part of vector_kernels.cpp.
//
// A tile of c stays in registers while its rows of a meet one panel of b. The panel stays in the first-level
// cache for all tiles below each other, which meanwhile fetch the next panel.
//
//                        | panel 0 | panel 1 | ...    b
//   a   | some rows |    | tile    |         |        c
//       | the next  |    | tile    |         |

constexpr int panel_width = 2 * lanes;
/// Two sums a row, two vectors of b and one of a must fit the registers: 16 on x86 before AVX-512, or 32.
constexpr int tile_height = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 6 : 8;
constexpr int deepest_pass = 320;

/// Tiles of one height below each other, and the panel that they meet.
struct Strip {
  int depth;
  Matrix<const float> a;  ///< If tiled, the stride is the whole depth.
  const float* b;
  Matrix<float> c;
  Matrix<const float> addend;
  const float* upcoming;  ///< What to fetch meanwhile, advancing by `upcoming_step` every four of the depth.
  std::int64_t upcoming_step;
};

/// The sums of a tile and its place in the operands. GCC keeps these arrays in registers only if it is told
/// to unroll each loop over them.
template <int height, bool tiled>
class TileSums {
 public:
  HWY_INLINE TileSums(Matrix<const float> a, const float* b) : b_(b) {
#pragma GCC unroll 8
    for (int row = 0; row < height; ++row) {
      left_[row] = right_[row] = hn::Zero(floats);
      if (row < pointers) a_[row] = a[row];
    }
  }

  template <int depth>
  HWY_INLINE void advance() {
#pragma GCC unroll 4
    for (int k = 0; k < depth; ++k, b_ += panel_width) {
      const Vector b_left = load(b_);
      const Vector b_right = load(b_ + lanes);
#pragma GCC unroll 8
      for (int row = 0; row < height; ++row) {
        const Vector factor = splat(tiled ? a_[0][k * tile_height + row] : a_[row][k]);
        left_[row] = hn::MulAdd(factor, b_left, left_[row]);
        right_[row] = hn::MulAdd(factor, b_right, right_[row]);
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < pointers; ++row) {
      const float* next = a_[row] + depth * (tiled ? tile_height : 1);
      __asm__("" : "+r"(next));  // or GCC makes them one pointer and a table of offsets on the stack
      a_[row] = next;
    }
  }

  HWY_INLINE void write(Matrix<const float> addend, Matrix<float> c) const {
#pragma GCC unroll 8
    for (int row = 0; row < height; ++row) {
      store(left_[row] + load(addend[row]), c[row]);
      store(right_[row] + load(addend[row] + lanes), c[row] + lanes);
    }
  }

 private:
  static constexpr int pointers = tiled ? 1 : height;

  Vector left_[height];
  Vector right_[height];
  const float* a_[pointers];
  const float* b_;
};

/// Takes `tiles` tiles off the top of the strip.
template <int height, bool tiled>
void multiply_tiles(Strip& strip, int tiles) {
  const float* upcoming = strip.upcoming;
  for (; tiles > 0; --tiles) {
    for (int row = 0; row < height; ++row) {
      __builtin_prefetch(strip.c[row], 1);
      __builtin_prefetch(strip.c[row] + panel_width - 1, 1);
    }
    TileSums<height, tiled> sums(strip.a, strip.b);
    int rest = strip.depth;
    for (; rest >= 4; rest -= 4, upcoming += strip.upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      sums.template advance<4>();
    }
#pragma GCC unroll 1
    for (; rest > 0; --rest) sums.template advance<1>();
    sums.write(strip.addend, strip.c);
    strip.a.data = strip.a[height];
    strip.c.data = strip.c[height];
    strip.addend.data = strip.addend[height];
  }
  strip.upcoming = upcoming;
}

template <int... index>
constexpr auto make_tile_functions(std::integer_sequence<int, index...> /*heights less one*/) {
  return std::array{std::array{multiply_tiles<index + 1, false>...},
                    std::array{multiply_tiles<index + 1, true>...}};
}

constexpr auto tile_functions = make_tile_functions(std::make_integer_sequence<int, tile_height>());

HWY_INLINE void multiply_strip(Strip& strip, int tiles, int height, int columns, bool tiled) {
  if (tiles == 0) return;
  const auto function = tile_functions[tiled ? 1 : 0][height - 1];
  if (columns >= panel_width) return function(strip, tiles);

  // The last columns of c, which don't fill a panel, go through a copy that does.
  constexpr int max_tiles = 8;
  std::array<float, max_tiles * tile_height * panel_width> storage;
  const Matrix<float> whole{storage.data(), panel_width};
  for (; tiles > 0; tiles -= max_tiles) {
    const int rows = std::min(tiles, max_tiles) * height;
    const Strip narrow = strip;
    std::fill(whole[0], whole[rows], 0.0F);
    copy_rows({narrow.addend}, rows, columns, {whole});
    strip.addend = strip.c = whole;
    function(strip, std::min(tiles, max_tiles));
    copy_rows({whole}, rows, columns, {narrow.c});
    strip.addend = narrow.addend.from(rows, 0);
    strip.c = narrow.c.from(rows, 0);
  }
}

/// A single row has too few sums in one panel to hide their latency, so it meets several at once.
constexpr int panels_of_a_row = 4;

HWY_INLINE void multiply_row(const Strip& strip, std::int64_t panel_stride) {
  constexpr int count = 2 * panels_of_a_row;
  Vector sums[count];
#pragma GCC unroll 8
  for (Vector& sum : sums) sum = hn::Zero(floats);
  const float* b = strip.b;
  for (int k = 0; k < strip.depth; ++k, b += panel_width) {
    const Vector factor = splat(strip.a.data[k]);
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i)
      sums[i] = hn::MulAdd(factor, load(b + i / 2 * panel_stride + i % 2 * lanes), sums[i]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i)
    store(sums[i] + load(strip.addend.data + i * lanes), strip.c.data + i * lanes);
}

void multiply(const Multiplication& job) {
  static constexpr std::array<float, panels_of_a_row * panel_width> zeros{};
  if (job.rows == 0) return;
  // Tiles are of nearly equal height where a allows it, because a low one can't hide the latency of its sums.
  const int tiles = divide_up(job.rows, tile_height);
  const int upper_height = job.a_is_tiled ? tile_height : divide_up(job.rows, tiles);
  const int upper_tiles = job.a_is_tiled ? tiles - 1 : job.rows - tiles * (upper_height - 1);
  const int lower_height = job.a_is_tiled ? job.rows - upper_tiles * tile_height : upper_height - 1;
  const int pass_depth = round_up(divide_up(job.depth, divide_up(job.depth, deepest_pass)), 4);
  const int upcoming_step = 4 * panel_width / tiles;
  const auto panel = [&](int column, std::int64_t k) {
    return job.b.from(column).data + (job.first_depth + k) * panel_width;
  };

  for (int k = 0; k < job.depth; k += pass_depth) {
    const int depth = std::min(pass_depth, job.depth - k);
    const Matrix<const float> a =
        job.a_is_tiled ? Matrix<const float>{job.a.data + k * tile_height, job.depth} : job.a.from(0, k);
    const Matrix<const float> addend = k == 0 ? job.addend : Matrix<const float>(job.c);
    for (int column = 0; column < job.columns; column += panel_width) {
      const bool wraps = column + panel_width >= job.columns && k + depth < job.depth;
      Strip strip{depth,
                  a,
                  panel(column, k),
                  job.c.from(0, column),
                  addend.data == nullptr ? Matrix<const float>{zeros.data(), 0} : addend.from(0, column),
                  wraps ? panel(0, k + depth) : panel(column + panel_width, k),
                  upcoming_step};
      if (job.rows == 1 && !job.a_is_tiled && column + panels_of_a_row * panel_width <= job.columns) {
        multiply_row(strip, std::int64_t{job.b.depth} * panel_width);
        column += (panels_of_a_row - 1) * panel_width;
        continue;
      }
      multiply_strip(strip, upper_tiles, upper_height, job.columns - column, job.a_is_tiled);
      multiply_strip(strip, tiles - upper_tiles, lower_height, job.columns - column, job.a_is_tiled);
    }
  }
}
