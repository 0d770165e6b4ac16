#include <utility>

#include "reference/operations.hpp"

namespace reference {
namespace {

/// An "output" in which each element is a weighted sum of elements of "input", and the gradient of that.
/// `weight(step, length, sequence, feature)` is the share of one of those.
template <class Weight>
Arrays weigh(const Arrays& given, bool pools, const Weight& weight) {
  const Array& x = get(given, "input");
  const std::vector<int> lengths = lengths_of(given);
  Array y({pools ? 1 : x.shape[0], x.shape[1], x.width()});
  const Array dy = get_or(given, "d_output", y.shape);
  Array dx(x.shape);
  for (int b = 0; b < x.shape[1]; ++b) {
    for (int t = 0; t < lengths[b]; ++t) {
      for (int j = 0; j < x.width(); ++j) {
        const double share = weight(t, lengths[b], b, j);
        y.at(pools ? 0 : t, b)[j] += share * x.at(t, b)[j];
        dx.at(t, b)[j] = share * dy.at(pools ? 0 : t, b)[j];
      }
    }
  }
  return {{"output", y}, {"d_input", dx}};
}

}  // namespace

Arrays linear(const Arrays& given) {
  const Array& x = get(given, "input");
  const Array& weight = get(given, "weight");
  const Array& bias = get(given, "bias");
  const std::vector<int> lengths = lengths_of(given);
  Array y({x.shape[0], x.shape[1], weight.shape[0]});
  const Array dy = get_or(given, "d_output", y.shape);
  Array dx(x.shape);
  Array dweight(weight.shape);
  Array dbias(bias.shape);
  for (int b = 0; b < x.shape[1]; ++b) {
    for (int t = 0; t < lengths[b]; ++t) {
      const double* in = x.at(t, b);
      double* din = dx.at(t, b);
      for (int out = 0; out < y.width(); ++out) {
        const double d = dy.at(t, b)[out];
        const double* w = weight.row(out);
        double* dw = dweight.row(out);
        double sum = bias.values[out];
        for (int i = 0; i < x.width(); ++i) {
          sum += in[i] * w[i];
          din[i] += d * w[i];
          dw[i] += d * in[i];
        }
        y.at(t, b)[out] = sum;
        dbias.values[out] += d;
      }
    }
  }
  return {{"output", y}, {"d_input", dx}, {"d_weight", dweight}, {"d_bias", dbias}};
}

Arrays embedding(const Arrays& given) {
  const Array& ids = get(given, "input");
  const Array& table = get(given, "weight");
  const std::vector<int> lengths = lengths_of(given);
  Array y({ids.shape[0], ids.shape[1], table.shape[1]});
  const Array dy = get_or(given, "d_output", y.shape);
  Array dtable(table.shape);
  for (int b = 0; b < ids.shape[1]; ++b) {
    for (int t = 0; t < lengths[b]; ++t) {
      const int id = static_cast<int>(*ids.at(t, b));
      for (int j = 0; j < y.width(); ++j) {
        y.at(t, b)[j] = table.row(id)[j];
        dtable.row(id)[j] += dy.at(t, b)[j];
      }
    }
  }
  return {{"output", y}, {"d_weight", dtable}};
}

Arrays dropout(const Arrays& given) {
  const Array& mask = get(given, "mask");
  return weigh(given, false, [&](int t, int, int b, int j) { return mask.at(t, b)[j]; });
}

Arrays mean_pool(const Arrays& given) {
  return weigh(given, true, [](int, int length, int, int) { return 1.0 / length; });
}

Arrays final_state(const Arrays& given, int split) {
  return weigh(given, true, [&](int t, int length, int, int j) { return t == (j < split ? length - 1 : 0); });
}

Operation chain(std::vector<Stage> stages) {
  return [stages = std::move(stages)](const Arrays& given) {
    // Forward, to learn each stage's input.
    std::vector<Arrays> inputs;
    Array x = get(given, "input");
    for (const Stage& stage : stages) {
      Arrays& own = inputs.emplace_back(without_prefix(given, stage.prefix));
      const bool pooled = x.shape[0] != get(given, "input").shape[0];
      for (const char* shared : {"lengths", "target", "target_lengths"}) {
        if (given.contains(shared) && !pooled) own[shared] = get(given, shared);
      }
      own["input"] = x;
      if (&stage != &stages.back()) x = get(stage.operation(own), "output");
    }

    // Backward, running each again with the gradient from above.
    Arrays results;
    if (given.contains("d_output")) inputs.back()["d_output"] = get(given, "d_output");
    for (std::size_t n = stages.size(); n-- > 0;) {
      for (auto& [name, array] : stages[n].operation(inputs[n])) {
        if (name == "d_input") {
          (n > 0 ? inputs[n - 1]["d_output"] : results[name]) = std::move(array);
        } else if (name.starts_with("d_")) {
          results["d_" + stages[n].prefix + name.substr(2)] = std::move(array);
        } else if (n + 1 == stages.size()) {
          results[name] = std::move(array);
        }
      }
    }
    return results;
  };
}

}  // namespace reference
