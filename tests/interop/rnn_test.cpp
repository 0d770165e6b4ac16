// The stateless recurrent operation. tests/python has a wider sweep through the same calls.
#include <trainer/rnn.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "reference/operations.hpp"
#include "support/contexts.hpp"

namespace {

using reference::Array;
using reference::Arrays;
using trainer::Tensor;

// No struct may end in padding, where a later release would put a field.
static_assert(sizeof(trainer_rnn_options) == offsetof(trainer_rnn_options, weight_type) + sizeof(char*));
static_assert(sizeof(trainer_rnn_pass) == offsetof(trainer_rnn_pass, reserve_bytes) + sizeof(std::size_t));

void must(trainer_status status) {
  INFO(trainer_last_error());
  REQUIRE(status == TRAINER_OK);
}

struct Case {
  reference::StackShape shape;
  bool bf16 = false;
  bool bias = true;
  bool recompute = false;
};

constexpr int steps = 6, batch = 4;
constexpr std::int32_t poison = -1;  // NaN in every type

/// A program with a framework of its own, for which a C++ context stands in.
class Host {
 public:
  Host(const trainer::Context& memory, const Case& stack) : memory_(memory), stack_(stack) {
    const trainer_context_options machine{.size = sizeof machine, .device = memory.device().c_str()};
    const trainer_rnn_options options{.size = sizeof options,
                                      .cell = stack.shape.gru ? "gru" : "lstm",
                                      .input = stack.shape.input,
                                      .hidden = stack.shape.hidden,
                                      .layers = stack.shape.layers,
                                      .bidirectional = stack.shape.directions - 1,
                                      .projection = stack.shape.projection,
                                      .no_bias = stack.bias ? 0 : 1,
                                      .recompute = stack.recompute ? 1 : 0,
                                      .data_type = stack.bf16 ? "bf16" : nullptr};
    trainer_context* context = nullptr;
    must(trainer_context_create(&machine, &context));
    must(trainer_rnn_create(context, &options, &rnn));
    trainer_context_destroy(context);
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() { trainer_rnn_destroy(rnn); }

  /// Weights, a ragged batch with an empty sequence, first states, and the gradients of all results.
  Arrays draw(std::uint64_t seed) const {
    const reference::StackShape& shape = stack_.shape;
    reference::Random random(seed);
    Arrays given = reference::draw_weights(shape, random);
    const int cells = shape.layers * shape.directions;
    given["input"] = random.uniform({steps, batch, shape.input});
    given["d_output"] = random.uniform({steps, batch, shape.directions * shape.state()});
    for (const char* name : {"h_0", "d_h_n"}) given[name] = random.uniform({cells, batch, shape.state()});
    for (const char* name : {"c_0", "d_c_n"}) {
      if (!shape.gru) given[name] = random.uniform({cells, batch, shape.hidden});
    }
    for (auto& [name, array] : given) {
      for (double& value : array.values) {
        value =
            name.starts_with("bias") && !stack_.bias ? 0 : std::bit_cast<float>(bits_of(value) & ~0xFFFFU);
      }
    }
    given["lengths"] = reference::id_list({3, steps, 0, random.integer(1, steps)});
    return given;
  }

  /// The arguments of one pass, with the memory that they point to.
  struct Call {
    std::map<std::string, Tensor> arrays;
    std::vector<const void*> weights;
    std::vector<void*> weight_gradients;
    trainer_rnn_pass pass{.size = sizeof pass, .steps = steps, .batch = batch, .for_backward = 1};
    trainer_rnn_gradients gradients{.size = sizeof gradients};
  };

  Call prepare(const Arrays& given) const {
    Call call;
    const auto in = [&](const std::string& name) -> void* {
      return given.contains(name) ? (call.arrays[name] = upload(given.at(name))).address() : nullptr;
    };
    const auto out = [&](const std::string& name, const std::string& like) -> void* {
      if (!given.contains(like)) return nullptr;
      return (call.arrays[name] = poisoned(4 * given.at(like).values.size())).address();
    };
    for (int cell = 0; cell < stack_.shape.layers * stack_.shape.directions; ++cell) {
      for (std::string name : {"weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"}) {
        name += reference::cell_suffix(cell / stack_.shape.directions, cell % stack_.shape.directions);
        if (!given.contains(name) || (name.starts_with("bias") && !stack_.bias)) continue;
        // As in a flat buffer, they are aligned to no more than a word.
        call.weights.push_back((call.arrays[name] = upload(given.at(name), 1)).address());
        call.weight_gradients.push_back(
            (call.arrays["d_" + name] = upload(Array(given.at(name).shape), 1)).address());
      }
    }
    call.pass.weights = call.weights.data();
    call.pass.x = in("input");
    call.pass.lengths = static_cast<const std::int32_t*>(in("lengths"));
    call.pass.resets = static_cast<const std::int32_t*>(in("resets"));
    call.pass.h_0 = in("h_0");
    call.pass.c_0 = in("c_0");
    call.pass.y = out("output", "d_output");
    call.pass.h_n = out("h_n", "d_h_n");
    call.pass.c_n = out("c_n", "d_c_n");
    call.pass.stream = memory_.stream();
    call.gradients = {.size = sizeof call.gradients,
                      .y = in("d_output"),
                      .h_n = in("d_h_n"),
                      .c_n = in("d_c_n"),
                      .x = out("d_input", "input"),
                      .h_0 = out("d_h_0", "h_0"),
                      .c_0 = out("d_c_0", "c_0"),
                      .weights = call.weight_gradients.data()};
    return call;
  }

  void forward(Call& call) const {
    must(trainer_rnn_sizes(rnn, &call.pass, nullptr, &call.pass.workspace_bytes, &call.pass.reserve_bytes));
    call.pass.reserve = (call.arrays["reserve"] = poisoned(call.pass.reserve_bytes)).address();
    call.pass.workspace = (call.arrays["workspace"] = poisoned(call.pass.workspace_bytes)).address();
    must(trainer_rnn_forward(rnn, &call.pass));
    check_bounds(call);
  }

  /// With a new workspace, and the reserve moved.
  void backward(Call& call) const {
    const std::size_t reserve_bytes = call.pass.reserve_bytes;
    must(trainer_rnn_sizes(rnn, &call.pass, &call.gradients, &call.pass.workspace_bytes,
                           &call.pass.reserve_bytes));
    REQUIRE(call.pass.reserve_bytes == reserve_bytes);
    const Tensor first = call.arrays["reserve"];
    call.pass.reserve = (call.arrays["reserve"] = memory_.upload(first)).address();
    memory_.copy(poisoned(reserve_bytes), first);
    call.pass.workspace = (call.arrays["workspace"] = poisoned(call.pass.workspace_bytes)).address();
    must(trainer_rnn_backward(rnn, &call.pass, &call.gradients));
    check_bounds(call);
  }

  Array download(const Call& call, const std::string& name, const std::vector<int>& shape) const {
    const Tensor words = memory_.download(call.arrays.at(name));
    const auto* bytes = static_cast<const char*>(words.address());
    Array array(shape);
    for (std::size_t i = 0; i < array.values.size(); ++i) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, bytes + i * width(), width());
      array.values[i] = std::bit_cast<float>(stack_.bf16 ? bits << 16U : bits);
    }
    return array;
  }

  trainer_rnn* rnn = nullptr;

 private:
  static std::uint32_t bits_of(double value) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  }
  std::size_t width() const { return stack_.bf16 ? 2 : 4; }

  Tensor upload(const std::vector<std::int32_t>& words) const {
    return memory_.upload(Tensor({std::ssize(words)}, words));
  }
  Tensor upload(const Array& array, int offset = 0) const {
    std::vector<std::int32_t> words(offset + array.values.size());
    for (std::size_t i = 0; i < array.values.size(); ++i) {
      const std::uint32_t bits = bits_of(array.values[i]) >> (stack_.bf16 ? 16U : 0U);
      if (array.ids) words[i] = static_cast<std::int32_t>(array.values[i]);
      if (!array.ids) std::memcpy(reinterpret_cast<char*>(&words[offset]) + i * width(), &bits, width());
    }
    return upload(words).slice(offset, std::ssize(array.values));
  }
  /// With one more word, which must stay as it is.
  Tensor poisoned(std::size_t bytes) const { return upload(std::vector(bytes / 4 + 1, poison)); }
  void check_bounds(const Call& call) const {
    for (const char* name : {"reserve", "workspace", "output"})
      CHECK(memory_.download(call.arrays.at(name)).values<std::int32_t>().back() == poison);
  }

  trainer::Context memory_;
  Case stack_;
};

void check_against_reference(const trainer::Context& memory) {
  const Case stack = GENERATE(Case{{.layers = 2, .directions = 2}}, Case{{.gru = true, .layers = 2}},
                              Case{{.directions = 2, .projection = 3}, false, false},
                              Case{{.hidden = 72, .layers = 2, .directions = 2}, true},
                              Case{{.gru = true, .hidden = 9}, true, false},
                              Case{{.input = 16, .hidden = 200, .directions = 2}, true},  // x is copied
                              Case{{.input = 32, .hidden = 12}, true},                    // x serves as it is
                              Case{{.layers = 2, .directions = 2}, true, true, true});
  const Host host(memory, stack);
  // Both forward passes come first.
  const std::vector given{host.draw(1), host.draw(2)};
  std::vector<Host::Call> calls;
  for (const Arrays& arrays : given) host.forward(calls.emplace_back(host.prepare(arrays)));
  for (std::size_t i = 0; i < calls.size(); ++i) {
    host.backward(calls[i]);
    for (const auto& [name, expected] : (stack.shape.gru ? reference::gru : reference::lstm)(given[i])) {
      if (name.starts_with("d_bias") && !stack.bias) continue;
      INFO(name << " of pass " << i << " with " << stack.shape.hidden << " units on "
                << trainer_rnn_engine(host.rnn));
      CHECK(relative_error(host.download(calls[i], name, expected.shape), expected) <
            (stack.bf16 ? 2e-2 : 1e-5));
    }
  }
}

void check_sums(const trainer::Context& memory) {
  const Host host(memory,
                  GENERATE(Case{{.hidden = 9}}, Case{{.hidden = 9}, true}, Case{{.hidden = 72}, true}));
  const Arrays given = host.draw(6);
  Host::Call call = host.prepare(given);
  const auto gradient = [&](bool overwrite) {
    call.gradients.overwrite = overwrite ? 1 : 0;
    host.forward(call);
    host.backward(call);
    return host.download(call, "d_weight_hh_l0", given.at("weight_hh_l0").shape);
  };
  const Array once = gradient(false);
  Array twice = once;
  for (double& value : twice.values) value *= 2;
  CHECK(relative_error(gradient(false), twice) < 1e-2);
  CHECK(gradient(true).values == once.values);
}

void check_resets(const trainer::Context& memory) {
  const Host host(memory, {{.layers = 2}});
  Arrays given = host.draw(3);
  for (const char* name : {"lengths", "h_0", "c_0", "d_h_n", "d_c_n"}) given.erase(name);
  Host::Call apart = host.prepare(given);
  apart.pass.steps = 1;
  apart.pass.batch = steps * batch;
  given["resets"] = reference::id_list(std::vector(std::size_t{steps} * batch, 1));
  Host::Call reset = host.prepare(given);
  for (Host::Call* call : {&apart, &reset}) {
    host.forward(*call);
    host.backward(*call);
  }
  for (const auto& [name, like] : {std::pair("output", "d_output"), std::pair("d_input", "input")}) {
    const std::vector<int>& shape = given.at(like).shape;
    CHECK(relative_error(host.download(reset, name, shape), host.download(apart, name, shape)) < 1e-5);
  }
}

void check_seeds(const trainer::Context& memory) {
  const Host host(memory, {{.layers = 2}});
  const Arrays given = host.draw(4);
  const auto output = [&](float dropout, std::uint64_t seed, std::int32_t device_seed) {
    const Tensor words = memory.upload(Tensor({2}, std::vector<std::int32_t>{device_seed, 0}));
    Host::Call call = host.prepare(given);
    call.pass.dropout = dropout;
    call.pass.seed = seed;
    call.pass.device_seed = static_cast<const std::uint64_t*>(words.address());
    host.forward(call);
    return host.download(call, "output", given.at("d_output").shape).values;
  };
  CHECK(output(0.5F, 1, 1) == output(0.5F, 1, 1));
  CHECK(output(0.5F, 1, 1) != output(0.5F, 2, 1));
  CHECK(output(0.5F, 1, 1) != output(0.5F, 1, 2));
  CHECK(output(0, 1, 1) == output(0, 2, 2));
}

const trainer::ContextOptions on_cpu{.device = "cpu", .threads = 1};

}  // namespace

TEST_CASE("the recurrent operation matches the reference") {
  check_against_reference(trainer::Context(on_cpu));
}
TEST_CASE("the recurrent operation adds to the weights' gradients, or overwrites them") {
  check_sums(trainer::Context(on_cpu));
}
TEST_CASE("the recurrent operation starts anew at a reset") { check_resets(trainer::Context(on_cpu)); }
TEST_CASE("the recurrent operation's dropout follows both seeds") { check_seeds(trainer::Context(on_cpu)); }

TEST_CASE("the recurrent operation matches the reference on the GPU", "[gpu]") {
  if (const auto memory = test::gpu_context()) check_against_reference(*memory);
}
TEST_CASE("the recurrent operation adds to gradients or overwrites them on the GPU", "[gpu]") {
  if (const auto memory = test::gpu_context()) check_sums(*memory);
}
TEST_CASE("the recurrent operation takes resets and seeds on the GPU", "[gpu]") {
  if (const auto memory = test::gpu_context()) {
    check_resets(*memory);
    check_seeds(*memory);
  }
}

TEST_CASE("the recurrent operation says what is wrong with its arguments") {
  const auto refused = [](trainer_status status, const std::string& part) {
    INFO(trainer_last_error());
    CHECK(status == TRAINER_INVALID_ARGUMENT);
    CHECK(std::string(trainer_last_error()).find(part) != std::string::npos);
  };
  const Host host(trainer::Context(on_cpu), {{.gru = true}});
  Host::Call call = host.prepare(host.draw(5));
  host.forward(call);
  const auto forward_with = [&](auto field, auto value) {
    trainer_rnn_pass pass = call.pass;
    pass.*field = value;
    return trainer_rnn_forward(host.rnn, &pass);
  };
  using Pass = trainer_rnn_pass;
  refused(forward_with(&Pass::steps, 0), "steps must be from 1");
  refused(forward_with(&Pass::batch, 1 << 30), "run the batch in parts");
  refused(forward_with(&Pass::dropout, 1.5F), "dropout must be from 0 to 1");
  refused(forward_with(&Pass::c_n, call.pass.h_n), "a GRU has no c");
  refused(forward_with(&Pass::x, nullptr), "x must not be null");
  refused(forward_with(&Pass::y, static_cast<char*>(call.pass.y) + 4), "y must be aligned to 16");
  refused(forward_with(&Pass::reserve_bytes, call.pass.reserve_bytes - 1), "the reserve has");
  refused(forward_with(&Pass::workspace, nullptr), "the workspace has 0 bytes");
  refused(forward_with(&Pass::stream, call.pass.y), "the context is on the CPU");
  const std::vector<const void*> short_table{call.weights[0], call.weights[1], nullptr, nullptr};
  refused(forward_with(&Pass::weights, short_table.data()), "entry 2 of the weights is null");

  Pass pass = call.pass;
  pass.h_0 = nullptr;
  refused(trainer_rnn_backward(host.rnn, &pass, &call.gradients), "a gradient of h_0, which is null");
  pass.for_backward = 0;
  refused(trainer_rnn_backward(host.rnn, &pass, &call.gradients), "for_backward");
  must(trainer_rnn_sizes(host.rnn, &pass, nullptr, &pass.workspace_bytes, &pass.reserve_bytes));
  CHECK(pass.reserve_bytes == 0);
  host.backward(call);  // the failures changed nothing
}
