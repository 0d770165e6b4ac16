// Packs the operands of a GEMM in the order in which it reads them. Part of vector_kernels.cpp.
//
//   b [depth, columns]   -->   [panels, depth, panel_width]
//   a [depth, rows]      -->   [tiles, depth, tile_height]

void pack_panels(Selection<const float> from, Interval rows, int columns, Panels to) {
  const int whole = columns / panel_width * panel_width;
  for (int row = 0; row < rows.count; ++row) {
    fetch_ahead(from, row, rows.count, columns);
    const float* source = from[row];
    const std::int64_t offset = std::int64_t{rows.first + row} * panel_width;
    for (int column = 0; column < whole; column += panel_width) {
      float* target = to.from(column).data + offset;
      store(load(source + column), target);
      store(load(source + column + lanes), target + lanes);
    }
    if (whole < columns) {
      float* target = to.from(whole).data + offset;
      store(hn::Zero(floats), target);
      store(hn::Zero(floats), target + lanes);
      move_row<false>(source + whole, columns - whole, target);
    }
  }
}

/// Writes four rows of a panel, four columns wide, from their transpose.
HWY_INLINE void transpose_square([[maybe_unused]] Matrix<const float> from, [[maybe_unused]] float* to) {
#if HWY_TARGET != HWY_SCALAR  // whose panels are too narrow to come here
  constexpr hn::FixedTag<float, 4> four;
  const auto row = [&](int index) HWY_ATTR { return hn::LoadU(four, from[index]); };
  const auto low_02 = hn::InterleaveLower(four, row(0), row(2));
  const auto low_13 = hn::InterleaveLower(four, row(1), row(3));
  const auto high_02 = hn::InterleaveUpper(four, row(0), row(2));
  const auto high_13 = hn::InterleaveUpper(four, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(four, low_02, low_13), four, to);
  hn::StoreU(hn::InterleaveUpper(four, low_02, low_13), four, to + panel_width);
  hn::StoreU(hn::InterleaveLower(four, high_02, high_13), four, to + 2 * panel_width);
  hn::StoreU(hn::InterleaveUpper(four, high_02, high_13), four, to + 3 * panel_width);
#endif
}

void pack_transposed_panels(Matrix<const float> from, int columns, Panels to) {
  const int whole_depth = to.depth / 4 * 4;
  for (int first = 0; first < columns; first += panel_width) {
    const Matrix<float> panel{to.from(first).data, panel_width};
    const int width = std::min(panel_width, columns - first);
    const int whole_width = width / 4 * 4;
    if (width < panel_width) std::fill(panel[0], panel[to.depth], 0.0F);
    for (int column = 0; column < whole_width; column += 4) {
      for (int k = 0; k < whole_depth; k += 4)
        transpose_square(from.from(first + column, k), panel[k] + column);
    }
    for (int column = 0; column < width; ++column) {
      for (int k = column < whole_width ? whole_depth : 0; k < to.depth; ++k)
        panel[k][column] = from[first + column][k];
    }
  }
}

void pack_tiles(Selection<const float> from, int depth, int columns, float* to, float* sums) {
  const int whole = columns / tile_height * tile_height;
  const std::int64_t tile_size = std::int64_t{depth} * tile_height;
  for (int k = 0; k < depth; ++k, to += tile_height) {
    fetch_ahead(from, k, depth, columns);
    const float* source = from[k];
    if (sums != nullptr) move_row<true>(source, columns, sums);
    float* target = to;
    for (int column = 0; column < whole; column += tile_height, target += tile_size) {
      std::memcpy(target, source + column, tile_height * sizeof(float));
    }
    move_row<false>(source + whole, columns - whole, target);
  }
}
