#include "contract/recurrent_cases.hpp"

#include <algorithm>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "internal/pass_state.hpp"

namespace contract {

using namespace trainer;
using detail::concat;
using internal::DropoutMask;

namespace {

std::string describe(const RecurrentSpec& spec) {
  const reference::StackShape& stack = spec.stack;
  std::string text = concat(stack.directions == 2 ? "bi" : "", stack.gru ? "gru" : "lstm", " T", spec.steps,
                            " B", spec.batch, " I", stack.input, " H", stack.hidden, " L", stack.layers);
  const bool has_empty = std::count(spec.lengths.begin(), spec.lengths.end(), 0) > 0;
  const std::pair<bool, const char*> features[] = {{stack.projection > 0, " projected"},
                                                   {!spec.lengths.empty(), " ragged"},
                                                   {has_empty, " empty"},
                                                   {spec.initial_state, " initial"},
                                                   {spec.final_state, " final"},
                                                   {spec.dropout > 0, " dropout"},
                                                   {spec.per_sequence, "-per-sequence"},
                                                   {spec.weight_dropout > 0, " weight-dropout"},
                                                   {spec.carried_sequences > 0, " carried"},
                                                   {spec.reset_every > 0, " resets"},
                                                   {spec.recompute, " recomputed"},
                                                   {spec.frozen, " frozen"},
                                                   {!spec.input_gradient, " no-dx"},
                                                   {spec.inference, " inference"},
                                                   {spec.parts > 1, " split"},
                                                   {spec.on_device, " on-device"}};
  for (const auto& [present, word] : features) text += present ? word : "";
  return text;
}

void add_masks(const RecurrentSpec& spec, Arrays& given) {
  const reference::StackShape& stack = spec.stack;
  for (int layer = 0; layer < stack.layers; ++layer) {
    if (spec.dropout > 0) {
      given["mask" + reference::cell_suffix(layer, 0)] =
          factors(layer_mask("0", spec.dropout, spec.per_sequence).at(layer), spec.steps, spec.batch,
                  stack.directions * stack.state());
    }
    for (int direction = 0; direction < stack.directions && spec.weight_dropout > 0; ++direction) {
      DropoutMask mask = layer_mask("0.weight_hh", spec.weight_dropout, false);
      mask.scope = DropoutMask::Scope::weights;
      const std::string name = "weight_hh" + reference::cell_suffix(layer, direction);
      const std::vector<int> shape = get(given, name).shape;
      given["mask_" + name] = factors(mask.at(layer * stack.directions + direction), 1, shape[0], shape[1]);
    }
  }
}

Solution solution_of(const RecurrentSpec& spec) {
  Arrays given = draw(spec, spec.stack.hidden + spec.batch);
  Arrays expected = solve(spec.stack, given);
  std::erase_if(expected, [&](const auto& entry) {
    const std::string& name = entry.first;
    return (spec.inference && name.starts_with("d_")) || (!spec.final_state && name.ends_with("_n")) ||
           (!spec.input_gradient && name == "d_input");
  });
  for (auto& [name, array] : expected) {
    if (spec.frozen && (name.starts_with("d_weight") || name.starts_with("d_bias")))
      array = Array(array.shape);
  }
  return {std::move(given), std::move(expected)};
}

Body build(const RecurrentSpec& spec, Model& model) {
  Recurrent& layer = add_layer(model, spec);
  return [&layer, spec](Pass& pass) {
    const auto field = [&](const char* name) {
      const Sequences* found = pass.batch().find(name);
      return found != nullptr ? found->values : Tensor();
    };
    const Sequences& input = pass.batch()["input"];
    const bool explicit_states = spec.initial_state || spec.final_state;
    RecurrentState last;
    RecurrentState d_first;
    Tensors results;
    results["output"] =
        explicit_states
            ? layer.forward(pass, input, {field("h_0"), field("c_0")}, spec.final_state ? &last : nullptr)
                  .values
            : layer.forward(pass, input).values;
    if (pass.training()) {
      results["d_input"] = explicit_states ? layer.backward(pass, field("d_output"), spec.input_gradient,
                                                            {field("d_h_n"), field("d_c_n")}, &d_first)
                                           : layer.backward(pass, field("d_output"), spec.input_gradient);
    }
    results.insert({{"h_n", last.h}, {"c_n", last.c}, {"d_h_0", d_first.h}, {"d_c_0", d_first.c}});
    return results;
  };
}

}  // namespace

DropoutMask layer_mask(const std::string& path, float rate, bool per_sequence) {
  static const internal::StepInputs inputs{.key = internal::mix(seed, step)};
  return {&inputs, internal::hash_name(path), rate,
          per_sequence ? DropoutMask::Scope::sequence : DropoutMask::Scope::step};
}

Arrays draw(const RecurrentSpec& spec, std::uint64_t draw_seed) {
  const reference::StackShape& stack = spec.stack;
  reference::Random random(draw_seed);
  Arrays given = draw_weights(stack, random);
  given["input"] = random.uniform({spec.steps, spec.batch, stack.input});
  given["d_output"] = random.uniform({spec.steps, spec.batch, stack.directions * stack.state()});
  if (!spec.lengths.empty()) given["lengths"] = reference::id_list(spec.lengths);
  const auto add_state = [&](const char* h, const char* c) {
    given[h] = random.uniform({stack.layers * stack.directions, spec.batch, stack.state()});
    if (!stack.gru) given[c] = random.uniform({stack.layers * stack.directions, spec.batch, stack.hidden});
  };
  if (spec.initial_state) add_state("h_0", "c_0");
  if (spec.final_state) add_state("d_h_n", "d_c_n");
  if (spec.reset_every > 0) {
    given["resets"] = random.integers({spec.steps, spec.batch}, 1, spec.reset_every);
    for (double& value : given["resets"].values) value = value == 1 ? random.integer(1, 300) : 0;
  }
  if (!spec.inference) add_masks(spec, given);
  return given;
}

Arrays solve(const reference::StackShape& stack, const Arrays& given) {
  return stack.gru ? reference::gru(given) : reference::lstm(given);
}

Recurrent& add_layer(Model& model, const RecurrentSpec& spec) {
  const RecurrentOptions options{.input = spec.stack.input,
                                 .hidden = spec.stack.hidden,
                                 .layers = spec.stack.layers,
                                 .bidirectional = spec.stack.directions == 2,
                                 .dropout = spec.dropout,
                                 .dropout_per_sequence = spec.per_sequence,
                                 .weight_dropout = spec.weight_dropout,
                                 .projection = spec.stack.projection,
                                 .carried_sequences = spec.carried_sequences,
                                 .resets = spec.reset_every > 0 ? "resets" : "",
                                 .recompute = spec.recompute};
  Recurrent& layer =
      spec.stack.gru ? static_cast<Recurrent&>(model.add<Gru>(options)) : model.add<Lstm>(options);
  layer.set_frozen(spec.frozen);
  return layer;
}

Case make_case(const RecurrentSpec& spec) {
  return {.name = describe(spec),
          .build = [spec](Model& model) { return build(spec, model); },
          .solution = later([spec] { return solution_of(spec); }),
          .stack = spec.stack,
          .mode = spec.inference ? Mode::infer : Mode::train,
          .parts = spec.parts,
          .on_device = spec.on_device,
          .replayed = spec.replayed};
}

std::vector<Case> feature_cases(int hidden, bool recompute) {
  std::vector<Case> cases;
  for (const bool gru : {false, true}) {
    const reference::StackShape one{.gru = gru, .input = 11, .hidden = hidden};
    const reference::StackShape both{.gru = gru, .input = 11, .hidden = hidden, .directions = 2};
    const reference::StackShape tall{.gru = gru, .input = 11, .hidden = hidden, .layers = 3};
    const reference::StackShape deep{.gru = gru, .input = 11, .hidden = hidden, .layers = 2, .directions = 2};
    const std::vector<int> ragged{3, 6, 1, 4, 2};
    const std::vector<int> with_empty{3, 0, 5, 1, 2};  // and none is full
    std::vector<RecurrentSpec> specs{
        {one},
        {.stack = one, .steps = 1, .batch = 1},
        {both},
        {tall},
        {deep},
        {.stack = one, .lengths = ragged},
        {.stack = deep, .lengths = ragged},
        {.stack = deep, .initial_state = true, .final_state = true},
        {.stack = tall, .lengths = ragged, .initial_state = true},
        {.stack = deep, .lengths = ragged, .final_state = true},
        {deep, 5, 8, {4, 5, 4, 1, 1, 1, 1, 1}, true, true},
        {deep, 3, 2, {3, 0}, true, true},
        {deep, 3, 2, {0, 0}, true, true},
        {deep, 3, 2, {0, 0}},
        {.stack = one, .dropout = 0.3F},
        {.stack = tall, .lengths = ragged, .dropout = 0.3F},
        {.stack = deep, .lengths = ragged, .dropout = 0.3F, .per_sequence = true},
        {.stack = deep, .lengths = ragged, .weight_dropout = 0.3F},
        {.stack = deep, .lengths = ragged, .frozen = true},
        {.stack = deep, .lengths = ragged, .input_gradient = false},
        {.stack = deep, .lengths = with_empty, .dropout = 0.3F, .weight_dropout = 0.3F, .inference = true},
        {.stack = tall, .lengths = with_empty, .initial_state = true, .final_state = true, .inference = true},
        {.stack = deep, .lengths = with_empty, .dropout = 0.3F, .weight_dropout = 0.3F, .parts = 2},
        {.stack = deep, .lengths = with_empty, .initial_state = true, .final_state = true, .on_device = true},
        {.stack = one, .reset_every = 3},
        {.stack = both, .initial_state = true, .final_state = true, .reset_every = 1},
        {.stack = tall, .lengths = ragged, .final_state = true, .inference = true, .reset_every = 3},
        {.stack = deep,
         .lengths = with_empty,
         .dropout = 0.3F,
         .parts = 2,
         .on_device = true,
         .reset_every = 3}};
    // Long enough for recomputation's chunks to have several steps, and not all the same number. A GPU
    // recomputes the last stack by whole layers.
    reference::StackShape deeper = deep;
    deeper.layers = 3;
    specs.push_back({.stack = deeper, .frozen = !gru, .input_gradient = !gru});
    for (const reference::StackShape& stack : {tall, deep, deeper}) {
      specs.push_back({stack, 23, 7, {23, 0, 6, 7, 12, 22, 1}, true, true, 0.3F});
      specs.back().reset_every = 5;
    }
    if (!gru) {
      reference::StackShape projected = deep;
      projected.projection = hidden / 2 - 1;
      specs.push_back({projected});
      specs.push_back({projected, 6, 5, with_empty, true, true, 0.3F, false, 0.3F});
      specs.push_back({.stack = projected, .lengths = ragged, .inference = true});
      specs.push_back({.stack = projected,
                       .lengths = ragged,
                       .initial_state = true,
                       .final_state = true,
                       .reset_every = 3});
    }
    for (RecurrentSpec& spec : specs) {
      spec.recompute = recompute;
      cases.push_back(make_case(spec));
    }
  }
  return cases;
}

std::vector<Case> sweep_cases(int rounds, double gigaflops, bool cut) {
  reference::Random random(cut ? 2025 : 2024);
  const auto any_of = [&](const std::vector<int>& choices) {
    return choices[random.integer(0, static_cast<int>(choices.size()) - 1)];
  };
  std::vector<Case> cases;
  for (const int hidden : {1, 7, 32, 33, 64, 100, 128, 200, 256, 300, 320, 512, 768, 1024}) {
    // A single unit's gradient is a sum that all but cancels, and cuDNN rounds it for each chunk.
    if (cut && hidden == 1) continue;
    for (int round = 0; round < (hidden > 512 ? 1 : rounds); ++round) {
      for (const bool gru : {false, true}) {
        RecurrentSpec spec{.stack = {.gru = gru, .input = any_of({1, 3, 8, 17, 64, 129}), .hidden = hidden}};
        spec.stack.layers = random.integer(1, hidden > 512 ? 1 : hidden > 128 ? 2 : 3);
        // Stacked single units have gradients of three or four numbers, each a sum that all but cancels.
        // Their relative error measures that sum's condition and not the engine.
        if (hidden == 1) spec.stack.layers = 1;
        spec.stack.directions = random.integer(1, 2);
        // The smallest layers get many rows, or a gradient of three numbers could cancel to nearly nothing.
        spec.batch =
            any_of(hidden < 32 ? std::vector{17, 65, 150}
                               : std::vector{1, 2, 7, 8, 9, 16, 17, 24, 25, 33, 64, 65, 100, 129, 150});
        const double flops_a_row = 24.0 * spec.stack.directions * hidden *
                                   (hidden + spec.stack.input + (spec.stack.layers - 1) * 3 * hidden);
        const int rows = static_cast<int>(std::clamp(gigaflops * 1e9 / flops_a_row, 4.0, 2000.0));
        spec.batch = std::min(spec.batch, rows / 2);
        spec.steps = std::min(random.integer(3, 40), rows / spec.batch);
        if (random.integer(0, 2) > 0) {
          for (int b = 0; b < spec.batch; ++b) spec.lengths.push_back(random.integer(0, spec.steps));
          spec.lengths[random.integer(0, spec.batch - 1)] = spec.steps;
        }
        spec.initial_state = random.integer(0, 1) == 1;
        spec.final_state = random.integer(0, 1) == 1;
        spec.dropout = random.integer(0, 2) == 0 ? 0.25F : 0;
        spec.reset_every = cut ? any_of({2, 4, 10}) : 0;
        spec.recompute = cut && random.integer(0, 1) == 1;
        cases.push_back(make_case(spec));
      }
    }
  }
  return cases;
}

}  // namespace contract
