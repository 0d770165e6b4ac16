#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include <trainer/crf.hpp>
#include <trainer/ctc.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "contract/target.hpp"
#include "support/contexts.hpp"

using namespace trainer;
using namespace contract;
using detail::concat;
using reference::id_list;

namespace {

/// Calls `visit` with every sequence of that many symbols.
void for_all_paths(int steps, int symbols, const std::function<void(const std::vector<int>&)>& visit) {
  std::vector<int> path(steps);
  for (int carry = 0; carry < steps;) {
    visit(path);
    for (carry = 0; carry < steps && ++path[carry] == symbols; ++carry) path[carry] = 0;
  }
}

Body add_ctc(Model& model) {
  model.add<Dropout>({.rate = 0});
  return evaluate(model, std::make_shared<CtcLoss>());
}

Case ctc_case(int classes, const std::vector<int>& lengths, const std::vector<int>& counts,
              double scale = 3) {
  const int batch = static_cast<int>(lengths.size());
  const int steps = *std::max_element(lengths.begin(), lengths.end());
  const int labels = *std::max_element(counts.begin(), counts.end());
  return {concat("CTC T", steps, " B", batch, " classes ", classes, " labels ", labels), add_ctc, later([=] {
            reference::Random random(labels);
            const Arrays given{{"input", random.uniform({steps, batch, classes}, scale)},
                               {"lengths", id_list(lengths)},
                               {"target", random.integers({labels, batch}, 1, classes - 1)},
                               {"target_lengths", id_list(counts)}};
            return Solution{given, reference::ctc(given)};
          })};
}

std::vector<std::string> bio_names() { return {"I-a", "O", "B-a", "B-b", "I-b"}; }

Arrays draw_crf(int tags, const std::vector<int>& lengths, std::uint64_t draw_seed) {
  const int batch = static_cast<int>(lengths.size());
  const int steps = *std::max_element(lengths.begin(), lengths.end());
  reference::Random random(draw_seed);
  Arrays given{{"input", random.uniform({steps, batch, tags}, 2)},
               {"lengths", id_list(lengths)},
               {"target", random.integers({steps, batch}, -1, tags - 1)},
               {"transitions", random.uniform({tags, tags}, 2)},
               {"start", random.uniform({tags})},
               {"end", random.uniform({tags})}};
  if (tags == std::ssize(bio_names())) {
    given["allowed"] = Array(
        {6, 5}, {1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 0});
  }
  return given;
}

Case crf_case(int tags, const std::vector<int>& lengths, Mode mode = Mode::train, bool frozen = false) {
  const auto build = [=](Model& model) -> Body {
    Crf& layer =
        model.add<Crf>({tags, tags == std::ssize(bio_names()) ? bio_names() : std::vector<std::string>()});
    layer.set_frozen(frozen);
    if (mode == Mode::train) return evaluate(model, std::make_shared<CrfLoss>(layer));
    return [&layer](Pass& pass) {
      const Sequences best = layer.forward(pass, pass.batch()["input"]);
      return Tensors{{"best", best.values}, {"terms", CrfLoss(layer).evaluate(pass, best).terms}};
    };
  };
  const auto solve = [=] {
    const Arrays given = draw_crf(tags, lengths, tags);
    Arrays expected = reference::crf(given);
    if (mode == Mode::infer)
      return Solution{given, {{"best", expected["best"]}, {"terms", expected["terms"]}}};
    expected.erase("best");
    for (const char* name : {"d_transitions", "d_start", "d_end"}) {
      if (frozen) expected[name] = Array(expected[name].shape);
    }
    return Solution{given, expected};
  };
  return {.name = concat("CRF T", lengths[0], " tags ", tags, mode == Mode::infer ? " inference" : ""),
          .build = build,
          .solution = later(solve),
          .mode = mode,
          .parts = lengths.size() == 4 ? 2 : 1};
}

void check_diverged_scores(Target& target) {
  target.attempt("Viterbi on scores that are not finite", {}, [&] {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    Arrays given = draw_crf(5, std::vector<int>(40, 6), 1);
    reference::Random random(2);
    for (double& score : given["input"].values) {
      score = std::vector{infinity, -infinity, std::nan(""), score}[random.integer(0, 3)];
    }
    const Case test_case = crf_case(5, {6}, Mode::infer);
    const Array best = to_array(Runner(target.context(), test_case).run(given)["best"]);
    bool valid = true;
    for (int b = 0; b < 40; ++b) {
      for (int t = 0, previous = 5; t < 6 && valid; ++t) {
        const int tag = static_cast<int>(std::find(best.at(t, b), best.at(t, b) + 5, 1) - best.at(t, b));
        valid = tag < 5 && given["allowed"].row(previous)[tag] != 0;
        previous = tag;
      }
    }
    target.expect(valid, "a path is not valid BIO");
  });
}

std::vector<Case> small_cases() {
  // Among them: no label, no step, and more labels than steps.
  return {ctc_case(4, {9, 4, 3, 0, 2, 1, 0}, {4, 2, 0, 2, 3, 1, 0}), crf_case(5, {7, 1, 0, 4}),
          crf_case(5, {7, 1, 0, 4, 7, 6, 5}, Mode::infer)};
}

void sequence_losses(Target& target) {
  std::vector<Case> cases = small_cases();
  Case inference = ctc_case(6, {12, 7}, {3, 5});
  inference.mode = Mode::infer;
  inference.solution = later([whole = inference.solution] {
    return Solution{whole.get().given, {{"terms", get(whole.get().expected, "terms")}}};
  });
  Case on_device = ctc_case(2, {11, 9, 10}, {5, 5, 6});  // each label repeats, so needs a blank after it
  on_device.on_device = true;
  Case stored{"CTC of PyTorch", add_ctc, later([] {
                const auto [given, expected] = reference::read_case(TEST_FILES "/pytorch/ctc.txt");
                return Solution{given, expected};
              })};
  cases.insert(cases.end(),
               {inference, on_device, stored, ctc_case(3, {1}, {1}), ctc_case(1500, {20, 13}, {8, 3}),
                ctc_case(5, {40, 33}, {12, 9}, 80), ctc_case(29, {400, 300, 290}, {100, 256, 255}),
                ctc_case(40, {700}, {600}), crf_case(2, {1, 1}), crf_case(3, {5, 2}, Mode::train, true),
                crf_case(17, {300, 41, 170}), crf_case(300, {3, 2}), crf_case(300, {3, 2}, Mode::infer)});
  target.check(cases);
  check_diverged_scores(target);
}

void on_gpu_in_fp32(const Suite& suite, bool caching) {
  const auto context = test::gpu_context({.precision = Precision::fp32, .caching = caching});
  if (!context) return;
  Target target(*context);
  suite(target);
  target.conclude();
}

Sequences one_sequence(const Array& scores) { return {to_tensor(scores)}; }

}  // namespace

TEST_CASE("The CPU has CTC and the CRF right") { on_cpu(sequence_losses); }
TEST_CASE("The GPU has CTC and the CRF right", "[gpu][kernels]") { on_gpu_in_fp32(sequence_losses, true); }
TEST_CASE("The GPU has CTC and the CRF right without caching", "[gpu][kernels][sanitize]") {
  on_gpu_in_fp32([](Target& target) { target.check(small_cases()); }, false);
}

TEST_CASE("The reference CRF agrees with a sum and a search over all paths") {
  for (int steps = 1; steps <= 5; ++steps) {
    Arrays given = draw_crf(5, {steps}, steps);
    double all = 0;
    double agreeing = 0;
    double best_weight = 0;
    std::vector<int> best;
    for_all_paths(steps, 5, [&](const std::vector<int>& path) {
      double score = given["start"].values[path.front()] + given["end"].values[path.back()];
      bool agrees = true;
      bool allowed = true;
      for (int t = 0; t < steps; ++t) {
        score +=
            given["input"].at(t, 0)[path[t]] + (t > 0 ? given["transitions"].row(path[t - 1])[path[t]] : 0);
        agrees = agrees && (given["target"].values[t] < 0 || given["target"].values[t] == path[t]);
        allowed = allowed && given["allowed"].row(t > 0 ? path[t - 1] : 5)[path[t]] != 0;
      }
      all += std::exp(score);
      agreeing += agrees ? std::exp(score) : 0;
      if (allowed && std::exp(score) > best_weight) best = path, best_weight = std::exp(score);
    });
    Arrays found = reference::crf(given);
    CHECK(std::abs(found["terms"].values[0] - std::log(all / agreeing)) < 1e-10);
    for (int t = 0; t < steps; ++t) CHECK(found["best"].at(t, 0)[best[t]] == 1);
  }
}

TEST_CASE("A wide beam finds the likeliest transcript, where the best path may not") {
  int greedy_misses = 0;
  for (int trial = 0; trial < 30; ++trial) {
    const Array scores = reference::Random(trial).uniform({5, 1, 3}, 1.5);
    std::map<Transcript, double> weights;
    std::pair<double, Transcript> best_path;
    for_all_paths(5, 3, [&](const std::vector<int>& path) {
      Transcript spelled;
      double weight = 1;
      for (int t = 0; t < 5; ++t) {
        weight *= std::exp(scores.at(t, 0)[path[t]]);
        if (path[t] != 0 && (t == 0 || path[t] != path[t - 1])) spelled.push_back(path[t]);
      }
      weights[spelled] += weight;
      best_path = std::max(best_path, {weight, spelled});
    });
    const auto lighter = [](const auto& a, const auto& b) { return a.second < b.second; };
    const Transcript likeliest = std::max_element(weights.begin(), weights.end(), lighter)->first;
    CHECK(ctc_decode(one_sequence(scores), 64)[0] == likeliest);
    CHECK(ctc_decode(one_sequence(scores))[0] == best_path.second);
    greedy_misses += best_path.second == likeliest ? 0 : 1;
  }
  CHECK(greedy_misses > 0);
}

TEST_CASE("Decoding stops at each length, and survives NaN") {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Sequences scores{to_tensor(Array({2, 3, 2}, {0, 9, 0, 9, nan, nan, 9, 0, nan, nan, nan, nan})),
                         to_tensor(id_list({2, 0, 2}))};
  for (const int beam : {1, 4}) CHECK(ctc_decode(scores, beam) == std::vector<Transcript>{{1}, {}, {}});
  CHECK_ERROR(ctc_decode(scores, 0), InvalidArgument, "beam");
  CHECK_ERROR(ctc_decode({scores.values, to_tensor(id_list({2, 3, 2}))}), InvalidArgument, "length 3");
}

TEST_CASE("The label error rate counts insertions, deletions and substitutions") {
  const std::vector<Transcript> truths{{1, 2, 3, 3, 4, 5}, {}, {7, 8}};
  const std::vector<Transcript> guesses{{6, 2, 3, 3, 2, 5, 9}, {1}, {8}};
  CHECK(edit_distance(truths[0], guesses[0]) == 3);
  CHECK(label_error_rate(truths, guesses) == 5.0 / 8);
  CHECK_ERROR(label_error_rate(truths, {}), InvalidArgument, "0 guesses");
}

TEST_CASE("CTC and the CRF name what is wrong with their use") {
  const Context context({.device = "cpu"});
  const auto step_with = [](const Model& model, const std::shared_ptr<Loss>& loss, int label) {
    const Array labels = reference::Random(1).integers({4, 2}, label, label);
    Trainer(model, loss, Sgd{}).step({{Tensor({4, 2, 3})}, {to_tensor(labels)}});
  };
  Model speech(context);
  speech.add<Linear>({3, 3});
  CHECK_ERROR(step_with(speech, std::make_shared<CtcLoss>(), 0), InvalidArgument, "must be from 1 to 2");

  Model tagger(context);
  Crf& field = tagger.add<Crf>({.tags = 3});
  CHECK_ERROR(step_with(tagger, std::make_shared<CrfLoss>(field), 3), InvalidArgument, "label 3");
  CHECK_ERROR(step_with(tagger, std::make_shared<CrossEntropy>(), 1), InvalidArgument, "only a CrfLoss");
  CHECK_ERROR(step_with(speech, std::make_shared<CrfLoss>(field), 1), InvalidArgument, "last layer");
  CHECK_ERROR(Crf({.tags = 2, .names = {"O"}}), InvalidArgument, "1 names");
}
