// Loops along rows: copies, dropout, softmax and the optimizer. Part of vector_kernels.cpp.

/// Fetches a row that a loop will soon reach. The processor foresees neither short rows nor chosen ones.
template <class T>
HWY_INLINE void fetch_ahead(Selection<T> matrix, int row, int rows, int columns) {
  constexpr int distance = 8;
  if (row + distance >= rows) return;
  const float* ahead = matrix[row + distance];
  for (int column = 0; column < std::min(columns, 256); column += 16) __builtin_prefetch(ahead + column);
}

template <bool add>
HWY_INLINE void move_row(const float* from, int columns, float* to) {
  int column = 0;
  for (; column + lanes <= columns; column += lanes) {
    store(add ? load(to + column) + load(from + column) : load(from + column), to + column);
    __asm__("" : "+r"(column));  // or compilers call memcpy, which costs a short row more than its copy
  }
  for (; column < columns; ++column) {
    to[column] = add ? to[column] + from[column] : from[column];
    __asm__("" : "+r"(column));
  }
}

template <bool add>
void move_rows(Selection<const float> from, int rows, int columns, Selection<float> to) {
  for (int row = 0; row < rows; ++row) {
    fetch_ahead(from, row, rows, columns);
    move_row<add>(from[row], columns, to[row]);
  }
}

constexpr auto copy_rows = move_rows<false>;
constexpr auto add_rows = move_rows<true>;

void dropout_row(const DropoutMask& mask, std::uint64_t key, const float* x, int width, float* y) {
  const DropoutMask unaliased = mask;
  for (int feature = 0; feature < width; ++feature) y[feature] = x[feature] * unaliased.factor(key, feature);
}

SoftmaxRow softmax_row(const float* scores, int width, int label, float scale, float* gradient) {
  const int whole = width / lanes * lanes;
  std::array<float, lanes> tail;
  for (int lane = 0; lane < lanes; ++lane) {
    tail[lane] = whole + lane < width ? scores[whole + lane] : -std::numeric_limits<float>::infinity();
  }

  Vector top = load(tail.data());
  for (int column = 0; column < whole; column += lanes) top = hn::Max(top, load(scores + column));
  top = hn::MaxOfLanes(floats, top);
  const float largest = hn::GetLane(top);
  const auto prediction = static_cast<int>(std::find(scores, scores + width, largest) - scores);
  const float margin = largest - scores[label];

  const Vector last = exp(load(tail.data()) - top);
  Vector sums = last;
  for (int column = 0; column < whole; column += lanes) {
    const Vector weight = exp(load(scores + column) - top);
    sums = sums + weight;
    if (gradient != nullptr) store(weight, gradient + column);
  }
  const float sum = hn::GetLane(hn::SumOfLanes(floats, sums));

  if (gradient != nullptr) {
    const Vector factor = splat(scale / sum);
    for (int column = 0; column < whole; column += lanes)
      store(load(gradient + column) * factor, gradient + column);
    store(last * factor, tail.data());
    std::copy_n(tail.data(), width - whole, gradient + whole);
    gradient[label] -= scale;
  }
  return {std::log(sum) + margin, prediction};
}

double sum_of_squares(const float* values, int count) {
  std::array<double, 16> sums{};
  for (int first = 0; first < count; first += 16) {
    for (int lane = 0; lane < 16; ++lane) sums[lane] += double{values[first + lane]} * values[first + lane];
  }
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

template <UpdateRule::Kind kind>
void apply_rule(const Update& update, UpdatePlan plan, Range range) {
  const UpdateRule rule = update.rule;
  const float* HWY_RESTRICT gradients = update.gradients;
  float* HWY_RESTRICT values = update.values;
  float* HWY_RESTRICT first = update.first_moments;
  float* HWY_RESTRICT second = update.second_moments;
  for (std::int64_t i = range.first; i < range.first + range.count; ++i) {
    float unused = 0;
    apply_update<kind>(rule, plan, gradients[i], values[i], first[i],
                       kind == UpdateRule::Kind::sgd ? unused : second[i]);
  }
}

void apply_updates(const Update& update, const UpdatePlan& plan, Range range) {
  using enum UpdateRule::Kind;
  if (plan.applies && update.rule.kind == sgd) apply_rule<sgd>(update, plan, range);
  if (plan.applies && update.rule.kind == adam) apply_rule<adam>(update, plan, range);
  if (plan.applies && update.rule.kind == adamw) apply_rule<adamw>(update, plan, range);
  std::fill_n(update.gradients + range.first, range.count, 0.0F);
}
