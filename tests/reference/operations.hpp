#pragma once

#include <functional>
#include <string>

#include "reference/arrays.hpp"

// Each operation runs forward and backward at once, from named arrays to named arrays.
//
// All read "input" [steps, batch, features] and, if given, "lengths". A layer also reads its parameters
// under PyTorch's names and "d_output" (zeros if absent), and gives "output" and the gradient of all that
// has one. A loss reads "target", and gives "terms" (loss, count, correct) and "d_input". Padding is never
// read, and is zero in the results.
namespace reference {

using Operation = std::function<Arrays(const Arrays&)>;

/// The weights given decide layers, directions and projection. Optional: "h_0", "c_0", "d_h_n", "d_c_n",
/// "resets" [steps, batch] (not 0 where a new piece of a sequence begins), and factors for dropout: "mask_l0"
/// on the output of layer 0, "mask_weight_hh_l0" on that matrix, and so on. They also give "h_n" and, for the
/// LSTM, "c_n".
Arrays lstm(const Arrays& given);
Arrays gru(const Arrays& given);

struct StackShape {
  bool gru = false;
  int input = 5;
  int hidden = 7;
  int layers = 1;
  int directions = 1;
  int projection = 0;

  int state() const { return projection > 0 ? projection : hidden; }
};
/// "_l0", "_l0_reverse" and so on.
std::string cell_suffix(int layer, int direction);
/// Weights large enough for every gate and the recurrence to matter, and too small for chaos.
Arrays draw_weights(const StackShape& shape, Random& random);

Arrays linear(const Arrays& given);
Arrays embedding(const Arrays& given);
/// Multiplies by "mask".
Arrays dropout(const Arrays& given);
Arrays mean_pool(const Arrays& given);
/// Features before `split` from the last real step, the others from step 0.
Arrays final_state(const Arrays& given, int split);

/// Optional: "class_weights".
Arrays cross_entropy(const Arrays& given);
Arrays squared_error(const Arrays& given);
/// Its target has "target_lengths"; class 0 is the blank.
Arrays ctc(const Arrays& given);
/// Parameters: "transitions", "start", "end". The label -1 is any tag. Also gives "best", the one-hot best
/// path among those that "allowed" [from + 1, to] permits (its last row is for the start; all if absent).
Arrays crf(const Arrays& given);

struct Stage {
  std::string prefix;  ///< Of its parameters' names, as "1.".
  Operation operation;
};
/// One operation after another. The last may be a loss.
Operation chain(std::vector<Stage> stages);

struct Rule {
  enum class Kind { sgd, adam, adamw };

  Kind kind;
  double rate;
  double beta1;  ///< SGD's momentum.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double clip = 0;
};
/// Lowers the mean loss of `model` for some steps. Gives each parameter's change under the parameter's name,
/// and "totals": loss and count, summed over the steps.
Arrays train(const Operation& model, Arrays given, const Rule& rule, int steps);

}  // namespace reference
