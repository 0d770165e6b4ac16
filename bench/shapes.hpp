#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/model.hpp>
#include <trainer/recurrent.hpp>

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

struct Workload {
  std::string name;
  int steps;
  int batch;
  RecurrentOptions stack;
  bool gru = false;

  /// Of forward and backward, with no padding.
  double operations() const;
  Recurrent& add_to(Model& model) const;
};

/// With no name and no number, all the named shapes. Throws InvalidArgument for an unknown name.
std::vector<Workload> select_workloads(const ShapeOptions& options);

/// Uniform in (-scale, scale), on the host. Zeros would run faster than real data does.
Tensor random_tensor(const Shape& shape, float scale, std::uint64_t seed);
/// From a quarter of `steps` up, and all of them for the first sequence.
Tensor random_lengths(int steps, int batch, std::uint64_t seed);

}  // namespace trainer::bench
