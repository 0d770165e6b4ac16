// A program that trains an LSTM with cuDNN, and the calls that take cuDNN's place. Both work on the same
// buffers, cuDNN's weight space included, and the new calls are captured in the program's own graph.
#include <cudnn.h>

#include <array>
#include <cmath>
#include <random>
#include <vector>

#include <trainer/rnn.h>

#include "cuda_host.hpp"

namespace {

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}
void check(trainer_status status) {
  if (status != TRAINER_OK) throw std::runtime_error(trainer_last_error());
}
using ::check;

template <class Handle>
auto make(cudnnStatus_t (*create)(Handle**), cudnnStatus_t (*destroy)(Handle*)) {
  Handle* handle = nullptr;
  check(create(&handle));
  return std::unique_ptr<Handle, decltype(destroy)>(handle, destroy);
}

constexpr int steps = 50, batch = 16, width = 32, layers = 2;  // the input is as wide as the state
constexpr std::size_t values = std::size_t{steps} * batch * width;
constexpr std::size_t parameters = std::size_t{layers} * 4 * width * (2 * width + 2);

OwnBuffer make_bytes(std::size_t bytes) { return make_buffer(bytes / sizeof(float) + 1); }

OwnBuffer draw(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> drawn(count);
  for (float& value : drawn) value = std::uniform_real_distribution<float>(-0.3F, 0.3F)(random);
  OwnBuffer buffer = make_buffer(count);
  check(cudaMemcpy(buffer.get(), drawn.data(), count * sizeof(float), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
  return buffer;
}

struct Given {
  OwnBuffer weights = draw(parameters, 1), x = draw(values, 2), dy = draw(values, 3);
};
struct Results {
  OwnBuffer dweights = make_buffer(parameters), y = make_buffer(values), dx = make_buffer(values);
};

/// What the program had.
class CudnnLstm {
 public:
  CudnnLstm() {
    check(cudnnSetRNNDescriptor_v8(rnn_.get(), CUDNN_RNN_ALGO_STANDARD, CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS,
                                   CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT,
                                   CUDNN_DATA_FLOAT, CUDNN_FMA_MATH, width, width, width, layers, nullptr,
                                   0));
    const std::vector<int> lengths(batch, steps);
    check(cudnnSetRNNDataDescriptor(data_.get(), CUDNN_DATA_FLOAT, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                    steps, batch, width, lengths.data(), nullptr));
    const std::array extents{layers, batch, width}, strides{batch * width, width, 1};
    check(cudnnSetTensorNdDescriptor(state_.get(), CUDNN_DATA_FLOAT, 3, extents.data(), strides.data()));
  }

  void run(const Given& given, const Results& results, cudaStream_t stream) const {
    auto* const handle = handle_.get();
    auto* const rnn = rnn_.get();
    auto* const data = data_.get();
    auto* const state = state_.get();
    std::size_t work_bytes = 0, reserve_bytes = 0;
    check(cudnnSetStream(handle, stream));
    check(cudnnGetRNNTempSpaceSizes(handle, rnn, CUDNN_FWD_MODE_TRAINING, data, &work_bytes, &reserve_bytes));
    const OwnBuffer work = make_bytes(work_bytes), reserve = make_bytes(reserve_bytes);
    check(cudaMemsetAsync(results.dweights.get(), 0, weight_bytes, stream));
    check(cudnnRNNForward(handle, rnn, CUDNN_FWD_MODE_TRAINING, nullptr, data, given.x.get(), data,
                          results.y.get(), state, nullptr, nullptr, state, nullptr, nullptr, weight_bytes,
                          given.weights.get(), work_bytes, work.get(), reserve_bytes, reserve.get()));
    check(cudnnRNNBackwardData_v8(handle, rnn, nullptr, data, results.y.get(), given.dy.get(), data,
                                  results.dx.get(), state, nullptr, nullptr, nullptr, state, nullptr, nullptr,
                                  nullptr, weight_bytes, given.weights.get(), work_bytes, work.get(),
                                  reserve_bytes, reserve.get()));
    check(cudnnRNNBackwardWeights_v8(handle, rnn, CUDNN_WGRAD_MODE_ADD, nullptr, data, given.x.get(), state,
                                     nullptr, data, results.y.get(), weight_bytes, results.dweights.get(),
                                     work_bytes, work.get(), reserve_bytes, reserve.get()));
    check(cudaStreamSynchronize(stream));
  }

  /// cuDNN keeps a layer's gates together and in PyTorch's order, so the table can point into its buffer.
  std::vector<void*> table(float* weights) const {
    const auto unused = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    std::vector<void*> entries(std::size_t{4} * layers);
    for (int layer = 0; layer < layers; ++layer) {
      for (const int side : {0, 1}) {  // the input's, then the state's
        check(cudnnGetRNNWeightParams(handle_.get(), rnn_.get(), layer, weight_bytes, weights, 4 * side,
                                      unused.get(), &entries[4 * layer + side], unused.get(),
                                      &entries[4 * layer + 2 + side]));
      }
    }
    return entries;
  }

 private:
  static constexpr std::size_t weight_bytes = parameters * sizeof(float);

  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_ = make(cudnnCreate, cudnnDestroy);
  std::unique_ptr<cudnnRNNStruct, decltype(&cudnnDestroyRNNDescriptor)> rnn_ =
      make(cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor);
  std::unique_ptr<cudnnRNNDataStruct, decltype(&cudnnDestroyRNNDataDescriptor)> data_ =
      make(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor);
  std::unique_ptr<cudnnTensorStruct, decltype(&cudnnDestroyTensorDescriptor)> state_ =
      make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
};

/// What takes its place.
void run_libtrainer(const CudnnLstm& old, const Given& given, const Results& results, cudaStream_t stream) {
  const trainer_context_options machine{.size = sizeof machine, .device = "cuda"};
  const trainer_rnn_options options{
      .size = sizeof options, .input = width, .hidden = width, .layers = layers};
  trainer_context* context = nullptr;
  trainer_rnn* rnn = nullptr;
  check(trainer_context_create(&machine, &context));
  check(trainer_rnn_create(context, &options, &rnn));

  const std::vector<void*> weights = old.table(given.weights.get()),
                           dweights = old.table(results.dweights.get());
  trainer_rnn_pass pass{.size = sizeof pass,
                        .steps = steps,
                        .batch = batch,
                        .for_backward = 1,
                        .weights = weights.data(),
                        .x = given.x.get(),
                        .y = results.y.get(),
                        .stream = stream};
  const trainer_rnn_gradients gradients{
      .size = sizeof gradients, .y = given.dy.get(), .x = results.dx.get(), .weights = dweights.data()};
  check(trainer_rnn_sizes(rnn, &pass, &gradients, &pass.workspace_bytes, &pass.reserve_bytes));
  const OwnBuffer workspace = make_bytes(pass.workspace_bytes), reserve = make_bytes(pass.reserve_bytes);
  pass.workspace = workspace.get();
  pass.reserve = reserve.get();
  const auto step = [&] {
    check(cudaMemsetAsync(results.dweights.get(), 0, parameters * sizeof(float), stream));
    check(trainer_rnn_forward(rnn, &pass));
    check(trainer_rnn_backward(rnn, &pass, &gradients));
  };
  step();

  // That was all. From its second run on, the step may also be a part of a graph.
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  step();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph));
  check(cudaMemsetAsync(results.y.get(), 0, values * sizeof(float), stream));
  check(cudaMemsetAsync(results.dx.get(), 0, values * sizeof(float), stream));
  check(cudaGraphLaunch(executable, stream));
  check(cudaStreamSynchronize(stream));

  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  trainer_rnn_destroy(rnn);
  trainer_context_destroy(context);
}

bool agree(const char* name, const OwnBuffer& ours, const OwnBuffer& theirs, std::size_t count) {
  std::vector<float> found(count), expected(count);
  check(cudaMemcpy(found.data(), ours.get(), count * sizeof(float), cudaMemcpyDeviceToHost));
  check(cudaMemcpy(expected.data(), theirs.get(), count * sizeof(float), cudaMemcpyDeviceToHost));
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < count; ++i) {
    error += std::pow(found[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  std::printf("%s differs from cuDNN's by %.1e of its norm\n", name, std::sqrt(error / norm));
  return std::sqrt(error / norm) < 1e-5;
}

bool example() {
  const OwnStream stream = make_stream();
  const Given given;
  const Results ours, theirs;
  const CudnnLstm old;
  old.run(given, theirs, stream.get());
  run_libtrainer(old, given, ours, stream.get());
  return agree("y", ours.y, theirs.y, values) && agree("dx", ours.dx, theirs.dx, values) &&
         agree("the weights' gradient", ours.dweights, theirs.dweights, parameters);
}

}  // namespace

int main() { return run_on_gpu(example); }
