#include "bench/cudnn/bare_cudnn.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <type_traits>
#include <vector>

#include <trainer/detail/concat.hpp>

namespace trainer::bench {
namespace {

using detail::concat;

/// cuDNN doesn't run this combination of shape, algorithm and precision.
struct Refused {};

void check(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError(cudaGetErrorString(status));
}
void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  static_cast<void>(cudaGetLastError());
  throw Refused{};
}

template <class Handle, class Status>
auto make(Status (*create)(Handle*), Status (*destroy)(Handle)) {
  Handle made = nullptr;
  check(create(&made));
  return std::shared_ptr<std::remove_pointer_t<Handle>>(made, destroy);
}

cudnnDataType_t type_of(Precision precision) {
  if (precision == Precision::bf16) return CUDNN_DATA_BFLOAT16;
  return precision == Precision::fp16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

/// Device memory full of random numbers, since a GPU multiplies zeros faster.
Tensor random_operand(const Context& context, std::size_t bytes, Precision precision, float scale) {
  constexpr std::int64_t period = 1 << 18;
  const Tensor numbers = random_tensor({period}, scale, 1);
  for (float& word : numbers.values()) {
    const auto fill = [&](auto high, auto low) {
      const std::array pair{high, low};
      std::copy_n(reinterpret_cast<const std::byte*>(pair.data()), sizeof word,
                  reinterpret_cast<std::byte*>(&word));
    };
    if (precision == Precision::bf16) fill(__float2bfloat16(word), __float2bfloat16(-0.7F * word));
    if (precision == Precision::fp16) fill(__float2half(word), __float2half(-0.7F * word));
  }
  const Tensor block = context.upload(numbers);
  const auto blocks = static_cast<std::int64_t>(bytes / block.bytes()) + 1;
  const Tensor operand = context.tensor({blocks * period});
  for (std::int64_t i = 0; i < blocks; ++i) context.copy(block, operand.slice(i * period, period));
  return operand;
}

/// The median of a few runs, or a single one that is far behind `to_beat`.
template <class Queue>
double time_on(cudaStream_t stream, double to_beat, const Queue& queue) {
  const auto start = make(cudaEventCreate, cudaEventDestroy);
  const auto stop = make(cudaEventCreate, cudaEventDestroy);
  std::vector<float> times;
  for (float total = 0; times.size() < 3 || (times.size() < 15 && total < 50);) {
    check(cudaEventRecord(start.get(), stream));
    queue();
    check(cudaEventRecord(stop.get(), stream));
    check(cudaEventSynchronize(stop.get()));
    check(cudaEventElapsedTime(&times.emplace_back(), start.get(), stop.get()));
    if (times.back() > 2 * to_beat) return times.back();
    total += times.back();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double time_pass(const Context& context, cudnnHandle_t handle, const Workload& workload, Precision precision,
                 cudnnRNNAlgo_t algorithm, double to_beat) {
  const RecurrentOptions& stack = workload.stack;
  const int directions = stack.bidirectional ? 2 : 1;
  const cudnnDataType_t type = type_of(precision);
  const cudnnMathType_t math = precision == Precision::fp32   ? CUDNN_FMA_MATH
                               : precision == Precision::tf32 ? CUDNN_DEFAULT_MATH
                                                              : CUDNN_TENSOR_OP_MATH;
  const auto network = make(cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor);
  check(cudnnSetRNNDescriptor_v8(
      network.get(), algorithm, workload.gru ? CUDNN_GRU : CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS,
      directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, type,
      CUDNN_DATA_FLOAT, math, stack.input, stack.hidden, stack.hidden, stack.layers, nullptr, 0));

  const std::vector<int> lengths(workload.batch, workload.steps);
  const auto describe_sequences = [&](int width) {
    auto described = make(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor);
    check(cudnnSetRNNDataDescriptor(described.get(), type, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                    workload.steps, workload.batch, width, lengths.data(), nullptr));
    return described;
  };
  const auto inputs = describe_sequences(stack.input);
  const auto outputs = describe_sequences(directions * stack.hidden);
  const auto states = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::array extents{stack.layers * directions, workload.batch, stack.hidden};
  const std::array strides{workload.batch * stack.hidden, stack.hidden, 1};
  check(cudnnSetTensorNdDescriptor(states.get(), type, 3, extents.data(), strides.data()));

  std::size_t weight_bytes = 0;
  std::size_t workspace_bytes = 0;
  std::size_t reserve_bytes = 0;
  check(cudnnGetRNNWeightSpaceSize(handle, network.get(), &weight_bytes));
  check(cudnnGetRNNTempSpaceSizes(handle, network.get(), CUDNN_FWD_MODE_TRAINING, inputs.get(),
                                  &workspace_bytes, &reserve_bytes));
  const std::size_t column_bytes =
      std::size_t{type == CUDNN_DATA_FLOAT ? 4U : 2U} * workload.steps * workload.batch;
  const auto room = [&](std::size_t bytes) {
    return context.tensor({static_cast<std::int64_t>(bytes / 4 + 1)});
  };
  const Tensor x = random_operand(context, column_bytes * stack.input, precision, 1);
  const Tensor dy = random_operand(context, column_bytes * directions * stack.hidden, precision, 0.1F);
  const Tensor weights = random_operand(context, weight_bytes, precision, 0.04F);
  const Tensor dx = room(x.bytes());
  const Tensor y = room(dy.bytes());
  const Tensor dweights = room(weight_bytes);
  const Tensor workspace = room(workspace_bytes);
  const Tensor reserve = room(reserve_bytes);

  auto* const stream = static_cast<cudaStream_t>(context.stream());
  const auto queue_pass = [&] {
    check(cudaMemsetAsync(dweights.address(), 0, weight_bytes, stream));
    check(cudnnRNNForward(handle, network.get(), CUDNN_FWD_MODE_TRAINING, nullptr, inputs.get(), x.address(),
                          outputs.get(), y.address(), states.get(), nullptr, nullptr, states.get(), nullptr,
                          nullptr, weight_bytes, weights.address(), workspace_bytes, workspace.address(),
                          reserve_bytes, reserve.address()));
    check(cudnnRNNBackwardData_v8(handle, network.get(), nullptr, outputs.get(), y.address(), dy.address(),
                                  inputs.get(), dx.address(), states.get(), nullptr, nullptr, nullptr,
                                  states.get(), nullptr, nullptr, nullptr, weight_bytes, weights.address(),
                                  workspace_bytes, workspace.address(), reserve_bytes, reserve.address()));
    check(cudnnRNNBackwardWeights_v8(handle, network.get(), CUDNN_WGRAD_MODE_ADD, nullptr, inputs.get(),
                                     x.address(), states.get(), nullptr, outputs.get(), y.address(),
                                     weight_bytes, dweights.address(), workspace_bytes, workspace.address(),
                                     reserve_bytes, reserve.address()));
  };
  queue_pass();  // loads the kernels, and may refuse

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  queue_pass();
  check(cudaStreamEndCapture(stream, &graph));
  const std::shared_ptr<CUgraph_st> owned_graph(graph, cudaGraphDestroy);
  check(cudaGraphInstantiate(&executable, graph));
  const std::shared_ptr<CUgraphExec_st> owned_executable(executable, cudaGraphExecDestroy);
  check(cudaGraphLaunch(executable, stream));
  return time_on(stream, to_beat, [&] { check(cudaGraphLaunch(executable, stream)); });
}

}  // namespace

CudnnTiming time_best_cudnn(const Context& context, const Workload& workload) {
  const auto handle = make(cudnnCreate, cudnnDestroy);
  check(cudnnSetStream(handle.get(), static_cast<cudaStream_t>(context.stream())));
  CudnnTiming best{std::numeric_limits<double>::infinity()};
  const auto attempt = [&](const char* name, cudnnRNNAlgo_t algorithm, Precision precision) {
    try {
      const double ms = time_pass(context, handle.get(), workload, precision, algorithm, best.ms);
      if (ms < best.ms) best = {ms, precision, name};
    } catch (const Refused&) {
      context.log(LogLevel::debug, concat("cuDNN refuses ", name, " in ", to_string(precision)));
    }
    context.trim();
  };
  // The persistent algorithms have no kernels of their own in bf16, and only small layers can gain from 32
  // bits.
  const bool is_small = workload.stack.hidden <= 128;
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16}) {
    if (is_small) attempt("persist_small_h", CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H, precision);
    if (is_small || precision == Precision::fp16)
      attempt("persist_static", CUDNN_RNN_ALGO_PERSIST_STATIC, precision);
  }
  // The standard one has four kernels a step that wait for each other, so it can't beat less than a
  // microsecond each.
  constexpr double min_step_ms = 4e-3;
  if (best.ms > min_step_ms * workload.steps) {
    for (const Precision precision : {Precision::bf16, Precision::fp16})
      attempt("standard", CUDNN_RNN_ALGO_STANDARD, precision);
  }
  if (best.algorithm.empty()) throw Unavailable("cuDNN runs this shape with none of its algorithms");
  return best;
}

}  // namespace trainer::bench
