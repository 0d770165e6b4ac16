// The stateless recurrent operation: its arguments are checked here, and rnn/ does the work.
#include <array>
#include <cstdint>
#include <string>

#include <trainer/rnn.h>

#include "c/boundary.hpp"
#include "internal/recurrent_work.hpp"
#include "rnn/operation.hpp"

using namespace trainer;
using namespace trainer::c;

struct trainer_rnn {  // NOLINT(readability-identifier-naming): C's name
  RnnOperation operation;
  std::string engine{operation.engine().name()};
  std::string precision{to_string(operation.precision())};
};

namespace {

using internal::Cell;

constexpr std::array<std::string_view, 2> cell_names{"lstm", "gru"};

Precision parse_type(std::string_view field, std::string_view name) {
  for (const Precision type : {Precision::fp32, Precision::bf16, Precision::fp16}) {
    if (name == to_string(type)) return type;
  }
  throw InvalidArgument(concat("unknown ", field, " \"", name, "\"; use fp32, bf16 or fp16"));
}

RnnDescription describe(const trainer_rnn_options& given) {
  const internal::RecurrentShape shape{
      .cell = parse_name<Cell>("cell", text_or(given.cell, "lstm"), cell_names),
      .input = given.input,
      .hidden = given.hidden,
      .projection = given.projection,
      .layers = given.layers != 0 ? given.layers : 1,
      .directions = given.bidirectional != 0 ? 2 : 1};
  check_stack(shape);
  const std::string_view data_type = text_or(given.data_type, "fp32");
  return {shape, given.no_bias == 0, given.recompute != 0, parse_type("data_type", data_type),
          parse_type("weight_type", text_or(given.weight_type, data_type))};
}

// What holds even for a pass whose arrays don't exist yet.
trainer_rnn_pass read_pass(const RnnOperation& operation, const trainer_rnn_pass* given) {
  const trainer_rnn_pass pass = read(required(given, "pass"), "pass");
  require_range("steps", pass.steps, 1, internal::max_grid_rows);
  require_range("batch", pass.batch, 1, internal::max_grid_rows);
  const int widest = operation.engine().max_batch(pass.steps);
  require(pass.batch <= widest, "the engine ", operation.engine().name(), " takes up to ", widest,
          " sequences of ", pass.steps, " steps, not ", pass.batch, "; run the batch in parts");
  require(pass.dropout >= 0 && pass.dropout <= 1, "dropout must be from 0 to 1, not ", pass.dropout);
  const auto traits = traits_of(operation.description().shape.cell);
  require(traits.has_cell_state || (pass.c_0 == nullptr && pass.c_n == nullptr), "a ", traits.name,
          " has no c; leave c_0 and c_n null");
  return pass;
}

trainer_rnn_gradients read_gradients(const trainer_rnn_pass& pass, const trainer_rnn_gradients* given) {
  const trainer_rnn_gradients gradients = read(required(given, "gradients"), "gradients");
  require(pass.for_backward != 0, "only a pass with for_backward set has gradients");
  const auto require_array = [](const char* name, const void* array, const void* gradient) {
    require(array != nullptr || gradient == nullptr, "there is a gradient of ", name,
            ", which is null in the pass");
  };
  require_array("h_0", pass.h_0, gradients.h_0);
  require_array("c_0", pass.c_0, gradients.c_0);
  require_array("h_n", pass.h_n, gradients.h_n);
  require_array("c_n", pass.c_n, gradients.c_n);
  return gradients;
}

void require_alignment(std::string_view name, const void* array, std::size_t bytes) {
  require(reinterpret_cast<std::uintptr_t>(array) % bytes == 0, name, " must be aligned to ", bytes,
          " bytes");
}

void check_table(const RnnDescription& description, std::string_view name, const void* const* table) {
  for (int index = 0; index < description.weight_arrays(); ++index) {
    require(table[index], "entry ", index, " of ", name, " is null; this stack has ",
            description.weight_arrays());
    require_alignment(name, table[index], description.weight_type == Precision::fp32 ? 4 : 2);
  }
}

void check_arrays(const RnnOperation& operation, const trainer_rnn_pass& pass) {
  check_table(operation.description(), "the weights", required(pass.weights, "weights"));
  require_alignment("x", required(pass.x, "x"), 16);
  require_alignment("y", required(pass.y, "y"), 16);
  for (const void* state : std::array<const void*, 4>{pass.h_0, pass.c_0, pass.h_n, pass.c_n})
    require_alignment("each state", state, 16);
  require_alignment("lengths", pass.lengths, 4);
  require_alignment("resets", pass.resets, 4);
  require(pass.stream == nullptr || operation.context().location() != Location::host,
          "the pass names a CUDA stream, and the context is on the CPU");
}

void check_arrays(const RnnOperation& operation, const trainer_rnn_gradients& of) {
  if (of.weights != nullptr) check_table(operation.description(), "the weights' gradients", of.weights);
  for (const void* gradient : std::array<const void*, 6>{of.y, of.h_n, of.c_n, of.x, of.h_0, of.c_0})
    require_alignment("each gradient", gradient, 16);
}

void check_memory(const RnnOperation& operation, const MemoryPlan& plan, const trainer_rnn_pass& pass) {
  const auto check = [&](std::string_view name, const void* block, std::size_t bytes, std::size_t needed) {
    if (needed == 0) return;
    require(block != nullptr && bytes >= needed, name, " has ", block != nullptr ? bytes : 0,
            " bytes, and this pass needs ", needed, "; ask trainer_rnn_sizes with the same arguments");
    require_alignment(name, block, operation.context().location() == Location::host ? 64 : 256);
  };
  check("the workspace", pass.workspace, pass.workspace_bytes, plan.workspace_bytes);
  check("the reserve", pass.reserve, pass.reserve_bytes, plan.reserve_bytes);
}

}  // namespace

trainer_status trainer_rnn_create(trainer_context* context, const trainer_rnn_options* options,
                                  trainer_rnn** rnn) {
  return create(rnn, "rnn", [&] {
    return RnnOperation(required(context, "context")->context,
                        describe(read(required(options, "options"), "options")));
  });
}

void trainer_rnn_destroy(trainer_rnn* rnn) { delete rnn; }

const char* trainer_rnn_engine(const trainer_rnn* rnn) { return rnn != nullptr ? rnn->engine.c_str() : ""; }

const char* trainer_rnn_precision(const trainer_rnn* rnn) {
  return rnn != nullptr ? rnn->precision.c_str() : "";
}

trainer_status trainer_rnn_sizes(trainer_rnn* rnn, const trainer_rnn_pass* pass,
                                 const trainer_rnn_gradients* gradients, size_t* workspace_bytes,
                                 size_t* reserve_bytes) {
  return guarded([&] {
    RnnOperation& operation = required(rnn, "rnn")->operation;
    required(workspace_bytes, "workspace_bytes");
    required(reserve_bytes, "reserve_bytes");
    const trainer_rnn_pass given = read_pass(operation, pass);
    trainer_rnn_gradients wanted{};
    if (gradients != nullptr) wanted = read_gradients(given, gradients);
    const MemoryPlan& plan = operation.plan(given, gradients != nullptr ? &wanted : nullptr);
    *workspace_bytes = plan.workspace_bytes;
    *reserve_bytes = plan.reserve_bytes;
  });
}

trainer_status trainer_rnn_forward(trainer_rnn* rnn, const trainer_rnn_pass* pass) {
  return guarded([&] {
    RnnOperation& operation = required(rnn, "rnn")->operation;
    const trainer_rnn_pass given = read_pass(operation, pass);
    check_arrays(operation, given);
    const MemoryPlan& plan = operation.plan(given, nullptr);
    check_memory(operation, plan, given);
    operation.forward(plan, given);
  });
}

trainer_status trainer_rnn_backward(trainer_rnn* rnn, const trainer_rnn_pass* pass,
                                    const trainer_rnn_gradients* gradients) {
  return guarded([&] {
    RnnOperation& operation = required(rnn, "rnn")->operation;
    const trainer_rnn_pass given = read_pass(operation, pass);
    const trainer_rnn_gradients wanted = read_gradients(given, gradients);
    check_arrays(operation, given);
    check_arrays(operation, wanted);
    const MemoryPlan& plan = operation.plan(given, &wanted);
    check_memory(operation, plan, given);
    operation.backward(plan, given, wanted);
  });
}
