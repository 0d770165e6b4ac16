#pragma once

#include <vector>

#include <trainer/recurrent.hpp>

#include "contract/runner.hpp"

namespace contract {

struct RecurrentSpec {
  reference::StackShape stack;
  int steps = 6;
  int batch = 5;
  std::vector<int> lengths;  ///< Empty for full sequences.
  bool initial_state = false;
  bool final_state = false;
  float dropout = 0;
  bool per_sequence = false;
  float weight_dropout = 0;
  int carried_sequences = 0;
  bool frozen = false;
  bool input_gradient = true;
  bool inference = false;
  int parts = 1;
  bool on_device = false;
  bool replayed = true;
  int reset_every = 0;  ///< One step in so many resets, at random; 0 for no resets.
  bool recompute = false;
};

Arrays draw(const RecurrentSpec& spec, std::uint64_t draw_seed);
/// All that the reference gives for that cell.
Arrays solve(const reference::StackShape& stack, const Arrays& given);
trainer::Recurrent& add_layer(trainer::Model& model, const RecurrentSpec& spec);
Case make_case(const RecurrentSpec& spec);

/// Each feature by itself and then all together, for both cells at one hidden size.
std::vector<Case> feature_cases(int hidden, bool recompute = false);
/// Seeded odd shapes around the edges of tiles, none of which costs the reference much over `gigaflops`.
/// With `cut`, they have resets, and about half recompute.
std::vector<Case> sweep_cases(int rounds, double gigaflops, bool cut = false);

/// The mask that the layer at `path` starts from.
trainer::internal::DropoutMask layer_mask(const std::string& path, float rate, bool per_sequence);

}  // namespace contract
