#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <trainer/metrics.hpp>
#include <trainer/sequence_data.hpp>

#include "report/figures.hpp"

namespace trainer::internal {

/// A classifier's classes, and how often training saw each.
struct Classes {
  Vocabulary names;
  std::vector<double> counts;

  /// `training` holds ids among the data's labels. It keeps the classes that it has unless the file has new
  /// ones, and returns whether it has.
  bool learn(const SequenceData& data, std::span<const std::int32_t> training, const std::string& file);
  /// For each of the data's labels its class, or -1 if there is none.
  std::vector<std::int32_t> translate(const SequenceData& data) const;
  Metrics metrics(double loss, Confusion confusion, Figures* figures) const;
};

}  // namespace trainer::internal
