// One step of each cell, forward and backward, in PyTorch's equations. Part of vector_kernels.cpp.
//
// A sequence's row of `gates` has four slots of units. Each pass overwrites what it finds there:
//
//          slot 0       slot 1   slot 2   slot 3
//   LSTM   i            f        g        o            sums -> activations -> gradients of the sums
//   GRU    n, from x    r        z        n, from h

/// One vector of units of one sequence.
struct Units {
  std::array<float*, 4> slots;
  float* h;
  float* c;
  float* previous;
};

template <bool fetches = false, class Function>
HWY_INLINE void for_all_units(CellBlock block, Function function) {
  const std::int64_t slot = block.slot_stride;
  for (int row = 0; row < block.rows; ++row) {
    for (int unit = 0; unit < block.units; unit += lanes) {
      float* gates = block.gates[row] + unit;
      const Units at{{gates, gates + slot, gates + 2 * slot, gates + 3 * slot},
                     block.h[row] + unit,
                     block.c[row] + unit,
                     block.previous[row] + unit};
      if constexpr (fetches) {
        for (const float* gate : at.slots)
          __builtin_prefetch(gate + block.next_rows * block.gates.stride, 1, 2);
        __builtin_prefetch(at.previous + block.next_rows * block.previous.stride, 1, 2);
      }
      function(at);
    }
  }
}

void lstm_forward(const CellBlock& block) {
  // Two loops, because the processor overlaps short iterations better than one long chain.
  for_all_units<true>(block, [](const Units& at) HWY_ATTR {
    const Vector i = sigmoid(load(at.slots[0]));
    const Vector f = sigmoid(load(at.slots[1]));
    const Vector g = tanh(load(at.slots[2]));
    const Vector previous = load(at.c);
    store(i, at.slots[0]);
    store(f, at.slots[1]);
    store(g, at.slots[2]);
    store(previous, at.previous);
    store(hn::MulAdd(f, previous, i * g), at.c);
  });
  for_all_units(block, [](const Units& at) HWY_ATTR {
    const Vector o = sigmoid(load(at.slots[3]));
    store(o * tanh(load(at.c)), at.h);
    store(o, at.slots[3]);
  });
}

void lstm_backward(const CellBlock& block) {
  for_all_units<true>(block, [](const Units& at) HWY_ATTR {
    const Vector i = load(at.slots[0]);
    const Vector f = load(at.slots[1]);
    const Vector g = load(at.slots[2]);
    const Vector o = load(at.slots[3]);
    const Vector previous = load(at.previous);
    const Vector squashed = tanh(hn::MulAdd(f, previous, i * g));
    const Vector dh = load(at.h);
    const Vector dc = hn::MulAdd(dh * o, tanh_slope(squashed), load(at.c));
    store(dc * g * sigmoid_slope(i), at.slots[0]);
    store(dc * previous * sigmoid_slope(f), at.slots[1]);
    store(dc * i * tanh_slope(g), at.slots[2]);
    store(dh * squashed * sigmoid_slope(o), at.slots[3]);
    store(dc * f, at.c);
    store(hn::Zero(floats), at.h);
  });
}

void gru_forward(const CellBlock& block) {
  for_all_units<true>(block, [](const Units& at) HWY_ATTR {
    const Vector r = sigmoid(load(at.slots[1]));
    const Vector z = sigmoid(load(at.slots[2]));
    store(r, at.slots[1]);
    store(z, at.slots[2]);
  });
  for_all_units(block, [](const Units& at) HWY_ATTR {
    const Vector n = tanh(hn::MulAdd(load(at.slots[1]), load(at.slots[3]), load(at.slots[0])));
    store(hn::MulAdd(load(at.slots[2]), load(at.h) - n, n), at.h);
    store(n, at.slots[0]);
  });
}

void gru_backward(const CellBlock& block) {
  for_all_units<true>(block, [](const Units& at) HWY_ATTR {
    const Vector n = load(at.slots[0]);
    const Vector r = load(at.slots[1]);
    const Vector z = load(at.slots[2]);
    const Vector dh = load(at.h);
    const Vector dn = hn::NegMulAdd(dh, z, dh) * tanh_slope(n);
    store(dn, at.slots[0]);
    store(dn * load(at.slots[3]) * sigmoid_slope(r), at.slots[1]);
    store(dh * (load(at.previous) - n) * sigmoid_slope(z), at.slots[2]);
    store(dn * r, at.slots[3]);
    store(dh * z, at.h);
  });
}

constexpr std::array cell_kernels{CellKernels{lstm_forward, lstm_backward},
                                  CellKernels{gru_forward, gru_backward}};
