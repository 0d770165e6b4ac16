#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/operations.hpp"

namespace reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Array times(Array left, const Array& right) {
  for (std::size_t i = 0; i < left.values.size(); ++i) left.values[i] *= right.values[i];
  return left;
}

/// y [batch, outputs] = x weight' + bias.
Array affine(const Array& x, const Array& weight, const Array* bias) {
  const int inputs = weight.shape[1];
  Array y({x.shape[0], weight.shape[0]});
  for (int out = 0; out < weight.shape[0]; ++out) {
    const double* w = weight.row(out);
    for (int b = 0; b < x.shape[0]; ++b) {
      const double* in = x.row(b);
      double sums[4] = {bias != nullptr ? bias->values[out] : 0};  // four, so that the additions overlap
      int i = 0;
      for (; i + 4 <= inputs; i += 4) {
        for (int k = 0; k < 4; ++k) sums[k] += in[i + k] * w[i + k];
      }
      for (; i < inputs; ++i) sums[0] += in[i] * w[i];
      y.row(b)[out] = sums[0] + sums[1] + sums[2] + sums[3];
    }
  }
  return y;
}

/// Returns dx, and adds to the gradients of weight and bias.
Array affine_backward(const Array& x, const Array& weight, const Array& dy, Array& dweight, Array* dbias) {
  const int inputs = weight.shape[1];
  Array dx(x.shape);
  for (int out = 0; out < weight.shape[0]; ++out) {
    const double* w = weight.row(out);
    double* dw = dweight.row(out);
    for (int b = 0; b < x.shape[0]; ++b) {
      const double d = dy.row(b)[out];
      const double* in = x.row(b);
      double* din = dx.row(b);
      for (int i = 0; i < inputs; ++i) din[i] += d * w[i];
      for (int i = 0; i < inputs; ++i) dw[i] += d * in[i];
      if (dbias != nullptr) dbias->values[out] += d;
    }
  }
  return dx;
}

/// One direction of one layer. Each step works on just the sequences that are that long.
class Cell {
 public:
  Cell(const Arrays& given, bool gru, int layer, int direction, int directions)
      : given_(given),
        gru_(gru),
        direction_(direction),
        index_(layer * directions + direction),
        suffix_(cell_suffix(layer, direction)),
        lengths_(lengths_of(given)),
        mask_(get_or(given, "mask_weight_hh" + suffix_, weight("weight_hh").shape, 1)),
        recurrent_(times(weight("weight_hh"), mask_)),
        projects_(given.contains("weight_hr" + suffix_)),
        hidden_(recurrent_.shape[0] / (gru ? 3 : 4)),
        state_(recurrent_.shape[1]) {}

  /// Writes its columns of y, and turns its rows of h and c from initial into final states.
  void forward(const Array& x, Array& y, Array& h, Array& c) {
    for (int n = 0; n < x.shape[0]; ++n) {
      Step step{.time = direction_ == 0 ? n : x.shape[0] - 1 - n};
      for (int b = 0; b < x.shape[1]; ++b) {
        if (step.time < lengths_[b]) step.live.push_back(b);
      }
      if (step.live.empty()) continue;
      apply_resets(step, h, c);
      step.x = gather(x, step.time, step.live);
      step.h = gather(h, index_, step.live);
      step.c = gather(c, index_, step.live);
      step.from_x = affine(step.x, weight("weight_ih"), &weight("bias_ih"));
      step.from_h = affine(step.h, recurrent_, &weight("bias_hh"));
      step.out = Array(step.c.shape);
      for (int row = 0; row < std::ssize(step.live); ++row) {
        for (int j = 0; j < hidden_; ++j) {
          if (gru_) {
            const auto [r, z, candidate] = gru_gates(step, row, j);
            step.out.row(row)[j] = (1 - z) * candidate + z * step.h.row(row)[j];
          } else {
            const auto [i, f, g, o, cell] = lstm_gates(step, row, j);
            c.at(index_, step.live[row])[j] = cell;
            step.out.row(row)[j] = o * std::tanh(cell);
          }
        }
      }
      const Array next = projects_ ? affine(step.out, weight("weight_hr"), nullptr) : step.out;
      for (int row = 0; row < std::ssize(step.live); ++row) {
        std::copy_n(next.row(row), state_, h.at(index_, step.live[row]));
        std::copy_n(next.row(row), state_, y.at(step.time, step.live[row]) + direction_ * state_);
      }
      steps_.push_back(std::move(step));
    }
  }

  /// Adds to dx, and turns its rows of dh and dc from gradients of final into those of initial states.
  void backward(const Array& dy, Array& dx, Array& dh, Array& dc, Arrays& results) const {
    const auto gradient = [&](const std::string& name) -> Array* {
      if (!given_.contains(name + suffix_)) return nullptr;
      return &(results["d_" + name + suffix_] = Array(weight(name).shape));
    };
    Array* d_ih = gradient("weight_ih");
    Array* d_hh = gradient("weight_hh");
    Array* d_hr = gradient("weight_hr");
    Array* d_bias_ih = gradient("bias_ih");
    Array* d_bias_hh = gradient("bias_hh");

    // NOLINTNEXTLINE(modernize-loop-convert): <ranges> is slow to compile
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      const int rows = static_cast<int>(step->live.size());
      Array d_out = gather(dh, index_, step->live);
      for (int row = 0; row < rows; ++row) {
        const double* from_above = dy.at(step->time, step->live[row]) + direction_ * state_;
        for (int j = 0; j < state_; ++j) d_out.row(row)[j] += from_above[j];
      }
      if (projects_) d_out = affine_backward(step->out, weight("weight_hr"), d_out, *d_hr, nullptr);

      Array d_from_x(step->from_x.shape);
      Array d_from_h(step->from_h.shape);
      Array bypass(step->h.shape);
      for (int row = 0; row < rows; ++row) {
        for (int j = 0; j < hidden_; ++j) {
          const auto set = [&](int gate, double value, double share_of_h = 1) {
            d_from_x.row(row)[gate * hidden_ + j] = value;
            d_from_h.row(row)[gate * hidden_ + j] = value * share_of_h;
          };
          const double d = d_out.row(row)[j];
          if (gru_) {
            const auto [r, z, candidate] = gru_gates(*step, row, j);
            const double d_candidate = d * (1 - z) * (1 - candidate * candidate);
            set(0, d_candidate * step->from_h.row(row)[2 * hidden_ + j] * r * (1 - r));
            set(1, d * (step->h.row(row)[j] - candidate) * z * (1 - z));
            set(2, d_candidate, r);
            bypass.row(row)[j] = d * z;
          } else {
            const auto [i, f, g, o, cell] = lstm_gates(*step, row, j);
            const double squashed = std::tanh(cell);
            double& d_cell = dc.at(index_, step->live[row])[j];
            d_cell += d * o * (1 - squashed * squashed);
            set(0, d_cell * g * i * (1 - i));
            set(1, d_cell * step->c.row(row)[j] * f * (1 - f));
            set(2, d_cell * i * (1 - g * g));
            set(3, d * squashed * o * (1 - o));
            d_cell *= f;
          }
        }
      }
      const Array d_x = affine_backward(step->x, weight("weight_ih"), d_from_x, *d_ih, d_bias_ih);
      const Array d_h = affine_backward(step->h, recurrent_, d_from_h, *d_hh, d_bias_hh);
      for (int row = 0; row < rows; ++row) {
        const int b = step->live[row];
        for (int j = 0; j < dx.width(); ++j) dx.at(step->time, b)[j] += d_x.row(row)[j];
        for (int j = 0; j < state_; ++j) dh.at(index_, b)[j] = d_h.row(row)[j] + bypass.row(row)[j];
      }
      apply_resets(*step, dh, dc);
    }
    *d_hh = times(std::move(*d_hh), mask_);
  }

 private:
  /// Its arrays have a row for each live sequence.
  struct Step {
    int time;
    std::vector<int> live;
    Array x, h, c;         ///< What went in.
    Array from_x, from_h;  ///< The two halves of the gates' sums.
    Array out;             ///< The new h, before any projection.
  };
  struct LstmGates {
    double i, f, g, o, cell;
  };
  struct GruGates {
    double r, z, candidate;
  };

  const Array& weight(const std::string& name) const { return get(given_, name + suffix_); }

  /// Zeros the states, or their gradients, that would cross a reset on their way into a step.
  void apply_resets(const Step& step, Array& h, Array& c) const {
    if (!given_.contains("resets")) return;
    const int time = step.time + direction_;  // the later of the two steps that the state lies between
    for (const int b : step.live) {
      if (time == lengths_[b] || *get(given_, "resets").at(time, b) == 0) continue;
      std::fill_n(h.at(index_, b), state_, 0);
      std::fill_n(c.at(index_, b), hidden_, 0);
    }
  }

  static Array gather(const Array& from, int first_index, const std::vector<int>& live) {
    Array rows({static_cast<int>(live.size()), from.width()});
    for (int row = 0; row < rows.shape[0]; ++row) {
      std::copy_n(from.at(first_index, live[row]), from.width(), rows.row(row));
    }
    return rows;
  }

  double sum(const Step& step, int row, int gate, int j) const {
    return step.from_x.row(row)[gate * hidden_ + j] + step.from_h.row(row)[gate * hidden_ + j];
  }

  LstmGates lstm_gates(const Step& step, int row, int j) const {
    const double i = sigmoid(sum(step, row, 0, j));
    const double f = sigmoid(sum(step, row, 1, j));
    const double g = std::tanh(sum(step, row, 2, j));
    return {i, f, g, sigmoid(sum(step, row, 3, j)), f * step.c.row(row)[j] + i * g};
  }

  GruGates gru_gates(const Step& step, int row, int j) const {
    const double r = sigmoid(sum(step, row, 0, j));
    const int n = 2 * hidden_ + j;
    return {r, sigmoid(sum(step, row, 1, j)),
            std::tanh(step.from_x.row(row)[n] + r * step.from_h.row(row)[n])};
  }

  const Arrays& given_;
  bool gru_;
  int direction_;
  int index_;
  std::string suffix_;
  std::vector<int> lengths_;
  Array mask_;
  Array recurrent_;
  bool projects_;
  int hidden_;
  int state_;
  std::vector<Step> steps_;
};

Arrays stack(const Arrays& given, bool gru) {
  const int directions = given.contains("weight_ih_l0_reverse") ? 2 : 1;
  int layers = 1;
  while (given.contains("weight_ih" + cell_suffix(layers, 0))) ++layers;
  const std::vector<int>& input = get(given, "input").shape;
  const std::vector<int>& recurrent = get(given, "weight_hh_l0").shape;
  const std::vector<int> output{input[0], input[1], directions * recurrent[1]};
  const std::vector<int> h_shape{layers * directions, input[1], recurrent[1]};
  const std::vector<int> c_shape{layers * directions, input[1], recurrent[0] / (gru ? 3 : 4)};
  const auto mask = [&](int layer) { return get_or(given, "mask" + cell_suffix(layer, 0), output, 1); };

  Arrays results;
  std::vector<Cell> cells;
  Array x = get(given, "input");
  Array h = get_or(given, "h_0", h_shape);
  Array c = get_or(given, "c_0", c_shape);
  for (int layer = 0; layer < layers; ++layer) {
    Array y(output);
    for (int direction = 0; direction < directions; ++direction) {
      cells.emplace_back(given, gru, layer, direction, directions).forward(x, y, h, c);
    }
    x = times(y, mask(layer));
  }

  Array dy = get_or(given, "d_output", output);
  Array dh = get_or(given, "d_h_n", h_shape);
  Array dc = get_or(given, "d_c_n", c_shape);
  for (int layer = layers - 1; layer >= 0; --layer) {
    dy = times(dy, mask(layer));
    Array dx(layer == 0 ? input : output);
    for (int direction = 0; direction < directions; ++direction) {
      cells[layer * directions + direction].backward(dy, dx, dh, dc, results);
    }
    dy = dx;
  }

  results.insert({{"output", x}, {"h_n", h}, {"d_input", dy}});
  if (!gru) results["c_n"] = c;
  if (given.contains("h_0")) results["d_h_0"] = dh;
  if (given.contains("c_0")) results["d_c_0"] = dc;
  return results;
}

}  // namespace

Arrays lstm(const Arrays& given) { return stack(given, false); }
Arrays gru(const Arrays& given) { return stack(given, true); }

std::string cell_suffix(int layer, int direction) {
  return "_l" + std::to_string(layer) + (direction == 1 ? "_reverse" : "");
}

Arrays draw_weights(const StackShape& shape, Random& random) {
  const int gates = (shape.gru ? 3 : 4) * shape.hidden;
  const auto matrix = [&](int rows, int columns) {
    return random.uniform({rows, columns}, 1.5 / std::sqrt(columns));
  };
  Arrays weights;
  for (int layer = 0; layer < shape.layers; ++layer) {
    for (int direction = 0; direction < shape.directions; ++direction) {
      const std::string suffix = cell_suffix(layer, direction);
      weights["weight_ih" + suffix] =
          matrix(gates, layer == 0 ? shape.input : shape.directions * shape.state());
      weights["weight_hh" + suffix] = matrix(gates, shape.state());
      weights["bias_ih" + suffix] = random.uniform({gates}, 0.5);
      weights["bias_hh" + suffix] = random.uniform({gates}, 0.5);
      if (shape.projection > 0) weights["weight_hr" + suffix] = matrix(shape.projection, shape.hidden);
    }
  }
  return weights;
}

}  // namespace reference
