#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include <trainer/precision.hpp>

#include "internal/arena.hpp"
#include "internal/random.hpp"
#include "internal/rows.hpp"

namespace trainer::internal {

/// PyTorch's equations and gate order: i f g o for the LSTM, r z n for the GRU.
enum class Cell { lstm, gru };

/// What code that is not a cell's own arithmetic may know about it.
struct CellTraits {
  std::string_view name;  ///< As messages spell it.
  int gates;
  bool has_cell_state;  ///< Keeps c beside h. Without one, h itself is the memory.
  bool may_project;
};

constexpr CellTraits traits_of(Cell cell) {
  constexpr std::array table{CellTraits{"LSTM", 4, true, true}, CellTraits{"GRU", 3, false, false}};
  return table[static_cast<int>(cell)];
}

struct RecurrentShape {
  Cell cell = Cell::lstm;
  int input = 0;
  int hidden = 0;
  int projection = 0;  ///< 0 for none.
  int layers = 1;
  int directions = 1;

  constexpr int gates() const { return traits_of(cell).gates; }
  constexpr bool has_cell_state() const { return traits_of(cell).has_cell_state; }
  /// The width of h.
  constexpr int state() const { return projection > 0 ? projection : hidden; }
  constexpr int output() const { return directions * state(); }
  constexpr int input_of(int layer) const { return layer == 0 ? input : output(); }
};

/// One direction of one layer, or the gradients of that. An array may be aligned to only one element.
template <class T>
struct CellWeights {
  T* input;           ///< [gates * hidden, input_of(layer)]
  T* recurrent;       ///< [gates * hidden, state]
  T* input_bias;      ///< [gates * hidden]
  T* recurrent_bias;  ///< [gates * hidden]
  T* projection;      ///< [projection, hidden], or null

  template <class U>
  constexpr CellWeights<U> as() const {
    return {static_cast<U*>(input), static_cast<U*>(recurrent), static_cast<U*>(input_bias),
            static_cast<U*>(recurrent_bias), static_cast<U*>(projection)};
  }
};

/// An untyped array of a pass, for code that takes only fp32.
inline const float* floats(const void* array) { return static_cast<const float*>(array); }
inline float* floats(void* array) { return static_cast<float*>(array); }

/// All that this points to stays valid and unchanged until backward has run, except h_n and c_n.
struct RecurrentForward {
  Rows rows;
  std::span<const CellWeights<const void>> weights;  ///< [layers * directions]
  const void* x;                                     ///< [steps, batch, input]
  const float* h_0;                                  ///< [layers * directions, batch, state]; null for zeros
  const float* c_0;  ///< [layers * directions, batch, hidden]; null for zeros, and for a GRU
  void* y;           ///< [steps, batch, output]; zeros in the padding
  float* h_n;        ///< Like h_0; null if not wanted. An empty sequence passes its state through.
  float* c_n;        ///< Like c_0; null if not wanted.
  /// Between layers, training or not: the output of each but the last is multiplied by `dropout.at(layer)`.
  DropoutMask dropout;
  bool training;  ///< False keeps nothing for backward.
  /// [steps, batch]; null for none. Where not 0, the state that enters that step is zeros in every layer. The
  /// pieces of a sequence are then independent: a reset at step t zeroes the reverse direction's state on its
  /// way from t to t - 1, and one at step 0 only the forward direction's first state. Ignored in the padding.
  const std::int32_t* resets = nullptr;
  /// How the untyped arrays are stored, each in a type that the engine takes(). States are always fp32.
  Precision data_type = Precision::fp32;    ///< Of x, y and their gradients.
  Precision weight_type = Precision::fp32;  ///< Of the weights and their gradients.
};

struct RecurrentBackward {
  std::span<const CellWeights<void>> gradients;  ///< Added to; empty for frozen weights.
  const void* dy;                                ///< Like y.
  const float* dh_n;                             ///< Null for zeros, and whenever h_n was null.
  const float* dc_n;                             ///< Null for zeros, and whenever c_n was null.
  void* dx;                                      ///< Like x, zeros in the padding; null if not wanted.
  float* dh_0;                                   ///< Null if not wanted, and whenever h_0 was null.
  float* dc_0;                                   ///< Null if not wanted, and whenever c_0 was null.
  /// If set, called from the top down once work on the context's stream has finished the gradients of
  /// that layer and all above it. An engine may skip calls.
  std::function<void(int layer)> layer_done;
};

/// What a forward pass kept for its backward pass, which runs at most once.
///
/// A tape that was made while planning is complete too, so a caller may keep only the arena's memory and make
/// the tape again. What depends on data therefore lies in buffers, or is derived again by backward, and no
/// buffer holds an address.
class RecurrentTape {
 public:
  virtual ~RecurrentTape() = default;
  virtual void backward(Arena& arena, const RecurrentBackward& pass) = 0;
  /// Whether backward reads forward's x, and its y. One that it doesn't read need not be kept.
  virtual bool reads_input() const { return true; }
  virtual bool reads_output() const { return true; }
};

/// Runs a stack of one shape on batches of any size within its bounds. How it packs weights is its own
/// affair.
class RecurrentEngine {
 public:
  virtual ~RecurrentEngine() = default;
  /// "cpu", "cudnn" or "fused".
  virtual std::string_view name() const = 0;
  /// The most sequences of that many steps that it can index; 0 if one is too many. Callers keep within it.
  virtual int max_batch(int steps) const { return max_grid_rows / steps; }
  /// Whether it reads and writes arrays that are stored in that type.
  virtual bool takes(Precision type) const { return type == Precision::fp32; }
  /// Null unless training.
  virtual std::unique_ptr<RecurrentTape> forward(Arena& arena, const RecurrentForward& pass) = 0;
};

}  // namespace trainer::internal
