#include <algorithm>
#include <cmath>

#include "reference/operations.hpp"

namespace reference {

Arrays cross_entropy(const Arrays& given) {
  const Array& scores = get(given, "input");
  const Array& labels = get(given, "target");
  const int classes = scores.width();
  const Array class_weights = get_or(given, "class_weights", {classes}, 1);
  const std::vector<int> lengths = lengths_of(given);
  Array terms({scores.shape[0], scores.shape[1], 3});
  Array gradient(scores.shape);
  for (int b = 0; b < scores.shape[1]; ++b) {
    for (int t = 0; t < lengths[b]; ++t) {
      const int label = static_cast<int>(*labels.at(t, b));
      if (label < 0) continue;
      const double* row = scores.at(t, b);
      const double* best = std::max_element(row, row + classes);
      double sum = 0;
      for (int k = 0; k < classes; ++k) sum += std::exp(row[k] - *best);
      const double weight = class_weights.values[label];
      terms.at(t, b)[0] = weight * (std::log(sum) + *best - row[label]);
      terms.at(t, b)[1] = weight;
      terms.at(t, b)[2] = best == row + label ? weight : 0;
      for (int k = 0; k < classes; ++k) {
        gradient.at(t, b)[k] = weight * (std::exp(row[k] - *best) / sum - (k == label ? 1 : 0));
      }
    }
  }
  return {{"terms", terms}, {"d_input", gradient}};
}

Arrays squared_error(const Arrays& given) {
  const Array& output = get(given, "input");
  const Array& targets = get(given, "target");
  const std::vector<int> lengths = lengths_of(given);
  Array terms({output.shape[0], output.shape[1], 3});
  Array gradient(output.shape);
  for (int b = 0; b < output.shape[1]; ++b) {
    for (int t = 0; t < lengths[b]; ++t) {
      for (int j = 0; j < output.width(); ++j) {
        if (std::isnan(targets.at(t, b)[j])) continue;
        const double error = output.at(t, b)[j] - targets.at(t, b)[j];
        terms.at(t, b)[0] += error * error;
        terms.at(t, b)[1] += 1;
        gradient.at(t, b)[j] = 2 * error;
      }
    }
  }
  return {{"terms", terms}, {"d_input", gradient}};
}

}  // namespace reference
