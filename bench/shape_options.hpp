#pragma once

#include <string>

namespace trainer::bench {

/// A named shape, or numbers; a number that is not 0 overrides the name's.
struct ShapeOptions {
  std::string shape;
  std::string model;  ///< lstm, bilstm, gru or bigru.
  int steps = 0;
  int layers = 0;
  int input = 0;
  int hidden = 0;
  int batch = 0;
  bool ragged = false;
  float dropout = 0;
  bool dropout_per_sequence = false;
  float weight_dropout = 0;
};

}  // namespace trainer::bench
