// Numbers far outside fp16's range. tf32 promises the range of fp32, though the fused engine multiplies in
// fp16.
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/detail/concat.hpp>
#include <trainer/recurrent.hpp>

#include "contract/recurrent_cases.hpp"
#include "contract/target.hpp"
#include "support/contexts.hpp"
#include "support/test.hpp"

using namespace trainer;
using namespace contract;

namespace {

/// Powers of two keep the numbers exact in fp32.
void scale(Arrays& given, const std::string& prefix, double factor) {
  for (auto& [name, array] : given) {
    if (!name.starts_with(prefix)) continue;
    for (double& value : array.values) value *= factor;
  }
}

Case changed(const RecurrentSpec& spec, const std::string& what, const std::function<void(Arrays&)>& change) {
  Case test_case = make_case(spec);
  test_case.name += " " + what;
  test_case.replayed = false;
  test_case.solution = later([=] {
    Arrays given = draw(spec, 1);
    change(given);
    Arrays expected = solve(spec.stack, given);
    if (!spec.final_state)
      std::erase_if(expected, [](const auto& entry) { return entry.first.ends_with("_n"); });
    return Solution{std::move(given), std::move(expected)};
  });
  return test_case;
}

void add_scaled_cases(const RecurrentSpec& spec, std::vector<Case>& cases) {
  cases.push_back(changed(spec, "huge inputs", [](Arrays& given) {
    scale(given, "input", 0x1p40);
    scale(given, "weight_ih_l0", 0x1p-40);
  }));
  cases.push_back(changed(spec, "tiny inputs and no biases", [](Arrays& given) {
    scale(given, "input", 0x1p-20);
    scale(given, "bias", 0);
  }));
  for (const int exponent : {-80, 60}) {
    cases.push_back(changed(spec, detail::concat("gradients times 2^", exponent),
                            [=](Arrays& given) { scale(given, "d_output", std::ldexp(1, exponent)); }));
  }
}

/// Each sequence's gradient has a size of its own and arrives at the last step only, from where it decays.
/// Each step of each sequence must be right by itself.
void check_each_gradient(Target& target, const RecurrentSpec& spec) {
  const Case test_case = changed(spec, "gradients of many sizes", [&](Arrays& given) {
    Array& dy = given["d_output"];
    for (int row = 0; row < spec.steps * spec.batch; ++row) {
      const int time = row / spec.batch, sequence = row % spec.batch;
      for (int unit = 0; unit < dy.width(); ++unit)
        dy.at(time, sequence)[unit] *= time + 1 < spec.steps ? 0 : std::ldexp(1, sequence % 5 * 20 - 40);
    }
  });
  target.attempt(test_case.name, spec.stack, [&] {
    const Solution& solution = test_case.solution.get();
    const Array found = to_array(Runner(target.context(), test_case).run(solution.given).at("d_input"));
    const auto row_of = [](const Array& all, int time, int sequence) {
      return Array({all.width()}, {all.at(time, sequence), all.at(time, sequence) + all.width()});
    };
    for (int row = 0; row < spec.steps * spec.batch; ++row) {
      const int time = row / spec.batch, sequence = row % spec.batch;
      target.expect_within(detail::concat("row ", row), row_of(found, time, sequence),
                           row_of(solution.expected.at("d_input"), time, sequence),
                           tolerance(target.precision()));
    }
  });
}

void check_range(Target& target, const std::vector<std::pair<int, int>>& sizes) {
  std::vector<Case> cases;
  for (const auto& [hidden, batch] : sizes) {
    for (const bool gru : {false, true})
      add_scaled_cases({{.gru = gru, .input = 9, .hidden = hidden, .layers = 2}, 5, batch}, cases);
    cases.push_back(changed({{.gru = true, .input = 9, .hidden = hidden}, 5, batch, {}, true, true},
                            "a huge first state", [](Arrays& given) {
                              scale(given, "h_0", 0x1p20);
                              scale(given, "weight_hh", 0);
                            }));
    check_each_gradient(target, {{.input = 32, .hidden = hidden}, 12, batch});
  }
  target.check(cases);
}

}  // namespace

TEST_CASE("The CPU is right with huge and tiny numbers") {
  on_cpu([](Target& target) { check_range(target, {{24, 5}}); });
}

TEST_CASE("The fused engine has fp32's range in tf32", "[gpu][fused]") {
  const auto context = test::gpu_context({.engine = Engine::fused, .precision = Precision::tf32});
  if (!context) return;
  Target target(*context);
  if (!target.must_take({})) return test::skip("this GPU has no tf32");
  check_range(target, {{24, 5}, {56, 600}, {100, 7}, {200, 20}, {400, 5}, {600, 5}});
  target.conclude();
}

TEST_CASE("Small layers turn to bf16 only to train on wide batches, and only if the precision is automatic",
          "[gpu][fused]") {
  const auto context = test::gpu_context();
  if (!context) return;
  const RecurrentSpec narrow{{.input = 9, .hidden = 48}, 4, 8};
  RecurrentSpec wide = narrow;
  wide.batch = 2000;
  Model model(*context);
  add_layer(model, narrow);
  if (model.precision() != Precision::tf32) return test::skip("this GPU has no bf16");
  CHECK(model.training_precision(narrow.batch) == Precision::tf32);
  CHECK(model.training_precision(wide.batch) == Precision::bf16);

  const auto runs_as = [&](const RecurrentSpec& spec, Precision precision) {
    const Case test_case = make_case(spec);
    const Arrays given = draw(spec, 1);
    const Context explicit_context({.device = "cuda", .precision = precision});
    return differences(Runner(*context, test_case).run(given), Runner(explicit_context, test_case).run(given))
        .empty();
  };
  CHECK(runs_as(narrow, Precision::tf32));
  CHECK(runs_as(wide, Precision::bf16));
  CHECK_FALSE(runs_as(wide, Precision::tf32));
  wide.inference = true;
  CHECK(runs_as(wide, Precision::tf32));
}
