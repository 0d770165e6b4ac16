#pragma once

#include <string>
#include <vector>

namespace trainer::bench {

struct LinalgOptions {
  std::vector<std::string> operations;  ///< Empty for all.
  std::vector<int> sizes;               ///< Empty for the powers of two from 16 to 4,096.
  bool double_precision = false;
  /// A placement is left out from the size on at which one call would take longer.
  double seconds = 5;
};

}  // namespace trainer::bench
