#pragma once

#include <string>
#include <utility>
#include <vector>

#include <trainer/metrics.hpp>

namespace trainer {

/// A part's scores for each series, step ahead or class.
struct Breakdown {
  std::string by;  ///< "series", "step" or "class".
  std::vector<std::pair<std::string, Metrics>> rows;
};

}  // namespace trainer
