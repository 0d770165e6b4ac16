#include <algorithm>
#include <cmath>

#include "reference/operations.hpp"

namespace reference {
namespace {

/// The change of one value at the n-th step, counted from 1.
double change(const Rule& rule, int n, double value, double gradient, double& first, double& second) {
  if (rule.kind != Rule::Kind::adamw) gradient += rule.weight_decay * value;
  if (rule.kind == Rule::Kind::sgd) {
    first = rule.beta1 * first + gradient;
    return -rule.rate * first;
  }
  first = rule.beta1 * first + (1 - rule.beta1) * gradient;
  second = rule.beta2 * second + (1 - rule.beta2) * gradient * gradient;
  const double mean = first / (1 - std::pow(rule.beta1, n));
  const double variance = second / (1 - std::pow(rule.beta2, n));
  const double decay = rule.kind == Rule::Kind::adamw ? rule.weight_decay * value : 0;
  return -rule.rate * (mean / (std::sqrt(variance) + rule.epsilon) + decay);
}

}  // namespace

Arrays train(const Operation& model, Arrays given, const Rule& rule, int steps) {
  Arrays changes;
  Arrays first;
  Arrays second;
  Array totals({2});
  for (int n = 1; n <= steps; ++n) {
    const Arrays results = model(given);
    const std::vector<double>& terms = get(results, "terms").values;
    double count = 0;
    for (std::size_t i = 0; i < terms.size(); i += 3) {
      totals.values[0] += terms[i];
      count += terms[i + 1];
    }
    totals.values[1] += count;

    Arrays gradients = without_prefix(results, "d_");
    gradients.erase("input");
    double squares = 0;
    for (const auto& [name, gradient] : gradients) {
      for (const double value : gradient.values) squares += value * value;
    }
    const double norm = std::sqrt(squares) / count;
    const double factor = (rule.clip > 0 ? std::min(1.0, rule.clip / (norm + 1e-6)) : 1) / count;

    for (const auto& [name, gradient] : gradients) {
      const auto state = [&, &name = name, &gradient = gradient](Arrays& arrays) -> std::vector<double>& {
        return arrays.try_emplace(name, gradient.shape).first->second.values;
      };
      std::vector<double>& values = state(given);
      std::vector<double>& sums = state(changes);
      std::vector<double>& firsts = state(first);
      std::vector<double>& seconds = state(second);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double step = change(rule, n, values[i], gradient.values[i] * factor, firsts[i], seconds[i]);
        values[i] += step;
        sums[i] += step;
      }
    }
  }
  changes["totals"] = totals;
  return changes;
}

}  // namespace reference
