#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/operations.hpp"
#include "support/test.hpp"

using namespace reference;

namespace {

StoredCase stored(const std::string& name) { return read_case(TEST_FILES "/pytorch/" + name + ".txt"); }

void check_against_pytorch(const std::string& name, const Operation& operation) {
  const StoredCase pytorch = stored(name);
  const Arrays found = operation(pytorch.given);
  CHECK(found.size() == pytorch.expected.size());
  for (const auto& entry : pytorch.expected) {
    INFO(name << ": " << entry.first);
    CHECK(relative_error(get(found, entry.first), entry.second) < 1e-10);
  }
}

/// The summed loss, or the outputs weighted by the gradients given for them.
double objective(const Operation& operation, const Arrays& given) {
  double sum = 0;
  for (const auto& [name, result] : operation(given)) {
    const Array weights = get_or(given, "d_" + name, result.shape);
    for (std::size_t i = 0; i < result.values.size(); ++i) {
      sum += result.values[i] * (name == "terms" && i % 3 == 0 ? 1 : weights.values[i]);
    }
  }
  return sum;
}

void check_by_finite_differences(const std::string& name, const Operation& operation, Arrays given) {
  constexpr double nudge = 1e-5;
  const Arrays gradients = without_prefix(operation(given), "d_");
  CHECK_FALSE(gradients.empty());
  for (const auto& entry : gradients) {
    Array slopes(entry.second.shape);
    for (std::size_t i = 0; i < slopes.values.size(); ++i) {
      double& value = given.at(entry.first).values[i];
      const double original = value;
      value = original + nudge;
      const double above = objective(operation, given);
      value = original - nudge;
      slopes.values[i] = (above - objective(operation, given)) / (2 * nudge);
      value = original;
    }
    INFO(name << ": " << entry.first);
    CHECK(relative_error(entry.second, slopes) < 1e-7);
  }
}

const Stage stored_operations[] = {{"lstm", lstm},
                                   {"gru", gru},
                                   {"projection", lstm},
                                   {"linear", linear},
                                   {"embedding", embedding},
                                   {"cross_entropy", cross_entropy},
                                   {"ctc", ctc}};

}  // namespace

TEST_CASE("The reference agrees with PyTorch") {
  for (const auto& [name, operation] : stored_operations) check_against_pytorch(name, operation);

  const auto twenty_steps = [](const Rule& rule) {
    return [rule](const Arrays& given) {
      return train(chain({{"0.", linear}, {"1.", squared_error}}), given, rule, 20);
    };
  };
  check_against_pytorch("sgd", twenty_steps({Rule::Kind::sgd, 0.1, 0.9, 0, 0, 0.01, 0.5}));
  check_against_pytorch("adam", twenty_steps({Rule::Kind::adam, 0.05, 0.9, 0.999, 1e-8, 0.01, 0.5}));
  check_against_pytorch("adamw", twenty_steps({Rule::Kind::adamw, 0.05, 0.8, 0.99, 1e-6, 0.1, 0.5}));
}

TEST_CASE("The reference's gradients agree with finite differences") {
  Random random(1);
  for (const auto& [name, operation] : stored_operations) {
    Arrays given = stored(name).given;
    if (given.contains("h_0")) {  // what PyTorch can't do: given masks, and an empty sequence
      for (const char* mask : {"mask_l0", "mask_l1"}) given[mask] = random.uniform(given["d_output"].shape);
      given["mask_weight_hh_l1_reverse"] = random.uniform(given["weight_hh_l1_reverse"].shape);
      given["lengths"].values[2] = 0;
    }
    check_by_finite_differences(name, operation, given);
  }

  Arrays given{{"input", random.uniform({4, 3, 5})},
               {"lengths", id_list({4, 0, 2})},
               {"mask", random.uniform({4, 3, 5})},
               {"d_output", random.uniform({4, 3, 5})},
               {"target", random.uniform({4, 3, 5})}};
  check_by_finite_differences("dropout", dropout, given);
  check_by_finite_differences("squared error", squared_error, given);
  given.insert({{"transitions", random.uniform({5, 5})},
                {"start", random.uniform({5})},
                {"end", random.uniform({5})}});
  given["target"] = random.integers({4, 3}, -1, 4);
  check_by_finite_differences("CRF", crf, given);
  given["d_output"] = random.uniform({1, 3, 5});
  check_by_finite_differences("mean pool", mean_pool, given);
  check_by_finite_differences("final state", [](const Arrays& own) { return final_state(own, 2); }, given);
}

TEST_CASE("In the reference, resets equal running the pieces apart") {
  const bool is_gru = GENERATE(false, true);
  const bool resets_first_step = GENERATE(false, true);
  const Operation operation = is_gru ? gru : lstm;
  const StackShape stack{.gru = is_gru, .layers = 2, .directions = 2};
  Random random(4);
  const Arrays weights = draw_weights(stack, random);

  // One sequence of length 7 in 8 steps, as three pieces. The last reset lies in the padding.
  const std::vector<int> cuts{0, 3, 4, 7};
  Arrays whole = weights;
  whole["input"] = random.uniform({8, 1, stack.input});
  whole["d_output"] = random.uniform({8, 1, 2 * stack.hidden});
  whole["lengths"] = id_list({7});
  whole["resets"] = Array({8, 1}, {resets_first_step ? 1.0 : 0.0, 0, 0, 1, -2, 0, 0, 1});
  for (const char* name : {"h_0", "c_0", "d_h_n", "d_c_n"})
    whole[name] = random.uniform({4, 1, stack.hidden});
  const Arrays together = operation(whole);

  Arrays apart;
  for (const auto& [name, array] : together) apart[name] = Array(array.shape);
  for (int piece = 0; piece < 3; ++piece) {
    // A direction's first state belongs to the piece where it starts, and its final state to the other end.
    const auto own_cells = [&](const std::string& name, Array state) {
      const bool is_first = name.ends_with("_0");
      for (int cell = 0; cell < 4; ++cell) {
        const bool is_forward = cell % 2 == 0;
        const bool owned =
            piece == (is_forward == is_first ? 0 : 2) && !(is_forward && is_first && resets_first_step);
        if (!owned) std::fill_n(state.row(cell), stack.hidden, 0);
      }
      return state;
    };
    Arrays given = weights;
    for (const char* name : {"h_0", "c_0", "d_h_n", "d_c_n"}) given[name] = own_cells(name, whole[name]);
    for (const char* name : {"input", "d_output"}) {
      given[name] = Array({cuts[piece + 1] - cuts[piece], 1, whole[name].width()},
                          {whole[name].row(cuts[piece]), whole[name].row(cuts[piece + 1])});
    }
    for (const auto& [name, array] : operation(given)) {
      const bool is_state = name.ends_with("_0") || name.ends_with("_n");
      double* sum = apart[name].row(name == "output" || name == "d_input" ? cuts[piece] : 0);
      for (const double value : (is_state ? own_cells(name, array) : array).values) *sum++ += value;
    }
  }
  for (const auto& entry : apart) {
    INFO(entry.first);
    CHECK(relative_error(get(together, entry.first), entry.second) < 1e-12);
  }
}

TEST_CASE("A comparison fails on NaN, on a wrong size, and on anything but zeros where zeros are due") {
  const Array expected({2}, {3, 4});
  CHECK(relative_error(Array({2}, {3, 5}), expected) == 0.2);
  CHECK(std::isinf(relative_error(Array({2}, {3, std::numeric_limits<double>::quiet_NaN()}), expected)));
  CHECK(std::isinf(relative_error(Array({1}, {3}), expected)));
  CHECK(std::isinf(relative_error(Array({2}, {0, 1e-30}), Array({2}))));
}
