// Packs the operands of a product in the order in which it reads them. Part of vector_kernels.cpp.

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

void pack_transposed_panels(Matrix<const float> from, int columns, Panels to) {
  constexpr int run = 64;  // of the depth, so that what is being written stays in the first-level cache
  for (int first = 0; first < columns; first += panel_width) {
    float* panel = to.from(first).data;
    const int width = std::min(panel_width, columns - first);
    if (width < panel_width) std::fill_n(panel, std::int64_t{to.depth} * panel_width, 0.0F);
    for (std::int64_t start = 0; start < to.depth; start += run) {
      const std::int64_t end = std::min<std::int64_t>(start + run, to.depth);
      for (int column = 0; column < width; ++column) {
        const float* source = from[first + column];
        for (std::int64_t k = start; k < end; ++k) panel[k * panel_width + column] = source[k];
      }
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
