// CTC and the conditional random field. The lattices hold the arithmetic; these loops share it out.
#include <algorithm>

#include "internal/crf_lattice.hpp"
#include "internal/ctc_lattice.hpp"
#include "machine.hpp"

namespace trainer::internal::cpu {
namespace {

/// An exponential takes about as long as moving this many numbers.
constexpr double exp_cost = 8;

void write_ctc_gradient(const CtcLattice& lattice, int step, int sequence, double total) {
  const LossOperands& loss = lattice.loss;
  const std::int64_t row = lattice.row(step, sequence);
  float* gradient = loss.gradient + row * loss.width;
  if (!loss.rows.is_real(step, sequence) || total == log_zero) {
    std::fill_n(gradient, loss.width, 0.0F);
    return;
  }
  for (int k = 0; k < loss.width; ++k) {
    gradient[k] = *loss.scale * exp_of(lattice.score(step, sequence, k) - lattice.normalizers[row]);
  }
  for (int state = 0; state < lattice.states(sequence); ++state) {
    const int label = lattice.label(sequence, state);
    if (label >= 0) gradient[label] -= *loss.scale * lattice.occupancy(sequence, step, state, total);
  }
}

}  // namespace

template <>
void execute(Machine& machine, Arena& arena, const op::Ctc& operation) {
  const auto& [operands, transcripts] = operation;
  const Rows& rows = operands.rows;
  CtcLattice lattice{operands, transcripts};
  const Buffer<double> cells = arena.take<double>(lattice.cell_count());
  const Buffer<double> normalizers = arena.take<double>(rows.count());
  if (arena.planning()) return;
  lattice.cells = cells.get();
  lattice.normalizers = normalizers.get();

  const int directions = operands.gradient == nullptr ? 1 : 2;
  const double exponentials = rows.steps * (8.0 * lattice.max_states() + operands.width);
  machine.for_each(rows.batch, exp_cost * exponentials, [&](int b) {
    double sum = 0;
    for (int n = 0; n < rows.length(b); ++n) {
      sum += normalizers[lattice.row(n, b)] =
          log_sum(operands.width, [&](int k) { return lattice.score(n, b, k); });
      for (int direction = 0; direction < directions; ++direction) {
        for (int i = 0; i < lattice.states(b); ++i) lattice.extend(b, direction, n, i);
      }
    }
    const double total = lattice.log_total(b);
    operands.terms[b] = lattice.term(b, sum, total);
    for (int step = 0; step < rows.steps && directions == 2; ++step)
      write_ctc_gradient(lattice, step, b, total);
  });
}

template <>
void execute(Machine& machine, Arena& arena, const op::Crf& operation) {
  const auto& [operands, field] = operation;
  const Rows& rows = operands.rows;
  CrfLattice lattice{operands, field};
  const Buffer<double> cells = arena.take<double>(lattice.cell_count());
  const Buffer<double> totals = arena.take<double>(2 * rows.batch);
  if (arena.planning()) return;
  lattice.cells = cells.get();
  lattice.totals = totals.get();

  const int tags = operands.width;
  const int directions = operands.gradient == nullptr ? 1 : 2;
  machine.for_each(rows.batch, exp_cost * 2 * rows.steps * tags * tags, [&](int b) {
    for (int clamped = 0; clamped < 2; ++clamped) {
      for (int direction = 0; direction < directions; ++direction) {
        for (int n = 0; n < rows.length(b); ++n) {
          for (int tag = 0; tag < tags; ++tag) lattice.extend(b, clamped, direction, n, tag);
        }
      }
      lattice.close(b, clamped);
    }
    operands.terms[b] = lattice.term(b);
    for (int step = 0; step < rows.steps && directions == 2; ++step) {
      float* gradient = operands.gradient + lattice.row(step, b) * tags;
      for (int tag = 0; tag < tags; ++tag)
        gradient[tag] = *operands.scale * lattice.score_slope(step, b, tag);
    }
  });
  if (field.gradients.transitions == nullptr) return;
  machine.for_each(lattice.weight_count(), exp_cost * rows.steps * rows.batch, [&](int weight) {
    double sum = 0;
    for (int b = 0; b < rows.batch; ++b) {
      for (int step = 0; step < rows.length(b); ++step) sum += lattice.weight_slope(step, b, weight);
    }
    lattice.weight_gradient(weight) += static_cast<float>(*operands.scale * sum);
  });
}

template <>
void execute(Machine& machine, Arena& arena, const op::Viterbi& operands) {
  const Rows& rows = operands.rows;
  ViterbiLattice lattice{operands};
  const Buffer<double> cells = arena.take<double>(lattice.cell_count());
  const Buffer<std::int32_t> sources = arena.take<std::int32_t>(lattice.cell_count());
  if (arena.planning()) return;
  lattice.cells = cells.get();
  lattice.sources = sources.get();

  std::fill_n(operands.best, lattice.cell_count(), 0.0F);
  machine.for_each(rows.batch, 2.0 * rows.steps * operands.tags * operands.tags, [&](int b) {
    for (int step = 0; step < rows.length(b); ++step) {
      for (int tag = 0; tag < operands.tags; ++tag) lattice.extend(b, step, tag);
    }
    lattice.trace_back(b);
  });
}

}  // namespace trainer::internal::cpu
