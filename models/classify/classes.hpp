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

  /// `training` holds ids among the data's labels. The classes stay as they are unless training has one that
  /// is not among them; returns whether they were replaced.
  bool learn(const SequenceData& data, std::span<const std::int32_t> training, const std::string& file);
  /// For each of the data's labels its class, or -1 if there is none.
  std::vector<std::int32_t> translate(const SequenceData& data) const;
  Metrics metrics(double loss, Confusion confusion, Figures* figures) const;
};

}  // namespace trainer::internal
