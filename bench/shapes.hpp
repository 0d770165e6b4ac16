#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <trainer/model.hpp>
#include <trainer/recurrent.hpp>

#include "bench/shape_options.hpp"

namespace trainer::bench {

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
