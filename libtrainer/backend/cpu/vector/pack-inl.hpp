// Packs the operands of a product in the order in which it reads them. Part of vector_kernels.cpp.

void pack_panels(Selection<const float> from, Interval rows, int columns, Panels to) {
  const int whole = columns / panel_width * panel_width;
  for (int row = 0; row < rows.count; ++row) {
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
      std::copy(source + whole, source + columns, target);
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
  for (int k = 0; k < depth; ++k, to += tile_height) {
    const float* source = from[k];
    if (sums != nullptr) add_row(source, columns, sums);
    for (int column = 0; column < whole; column += tile_height) {
      std::memcpy(to + column * depth, source + column, tile_height * sizeof(float));
    }
    for (int column = whole; column < columns; ++column) to[whole * depth + column - whole] = source[column];
  }
}
