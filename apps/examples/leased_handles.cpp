// The program's own cuDNN convolution on 64 streams. A handle for each stream would take GPU memory that
// never comes back; leased ones come from the small pool that the library's own layers use.
#include <cudnn.h>

#include <algorithm>
#include <set>
#include <vector>

#include <trainer/cuda.hpp>

#include "cuda_host.hpp"

namespace {

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}
using ::check;

template <class Descriptor>
auto make(cudnnStatus_t (*create)(Descriptor**), cudnnStatus_t (*destroy)(Descriptor*)) {
  Descriptor* descriptor = nullptr;
  check(create(&descriptor));
  return std::unique_ptr<Descriptor, decltype(destroy)>(descriptor, destroy);
}

constexpr int streams = 64, side = 66, window = 3, kept = side - window + 1;

/// Sums each 3 x 3 window of an image.
class BoxFilter {
 public:
  BoxFilter() {
    check(cudnnSetTensor4dDescriptor(image_.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, side, side));
    check(cudnnSetTensor4dDescriptor(result_.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, kept, kept));
    check(
        cudnnSetFilter4dDescriptor(filter_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 1, 1, window, window));
    check(cudnnSetConvolution2dDescriptor(convolution_.get(), 0, 0, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT));
    const std::vector<float> ones(std::size_t{window} * window, 1);
    check(cudaMemcpy(weights_.get(), ones.data(), ones.size() * sizeof(float), cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
  }

  void queue(cudnnHandle_t handle, const void* image, void* result) const {
    const float one = 1, zero = 0;
    check(cudnnConvolutionForward(handle, &one, image_.get(), image, filter_.get(), weights_.get(),
                                  convolution_.get(), CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, nullptr, 0,
                                  &zero, result_.get(), result));
  }

 private:
  template <class Descriptor>
  using Owned = std::unique_ptr<Descriptor, cudnnStatus_t (*)(Descriptor*)>;

  Owned<cudnnTensorStruct> image_ = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  Owned<cudnnTensorStruct> result_ = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  Owned<cudnnFilterStruct> filter_ = make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionStruct> convolution_ =
      make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  OwnBuffer weights_ = make_buffer(std::size_t{window} * window);
};

bool example() {
  const trainer::Context context({.device = "cuda"});
  const BoxFilter filter;
  std::vector<OwnStream> lanes;
  std::vector<OwnBuffer> images, results;
  std::set<cudnnHandle_t> handles;
  for (int i = 0; i < streams; ++i) {
    cudaStream_t stream = lanes.emplace_back(make_stream()).get();
    const std::vector<float> pixels(std::size_t{side} * side, static_cast<float>(i));
    float* image = images.emplace_back(make_buffer(pixels.size())).get();
    float* result = results.emplace_back(make_buffer(std::size_t{kept} * kept)).get();
    check(
        cudaMemcpyAsync(image, pixels.data(), pixels.size() * sizeof(float), cudaMemcpyHostToDevice, stream));

    const auto handle = trainer::cuda::lease_cudnn(context, stream);  // given back once the work is queued
    filter.queue(handle.get(), image, result);
    handles.insert(handle.get());
  }

  int right = 0;
  for (int i = 0; i < streams; ++i) {
    std::vector<float> sums(std::size_t{kept} * kept);
    check(cudaMemcpyAsync(sums.data(), results[i].get(), sums.size() * sizeof(float), cudaMemcpyDeviceToHost,
                          lanes[i].get()));
    check(cudaStreamSynchronize(lanes[i].get()));
    right += std::ranges::count(sums, static_cast<float>(i * window * window)) == std::ssize(sums);
  }
  std::printf("%d of %d streams gave the right result, with %zu cuDNN handles\n", right, streams,
              handles.size());
  return right == streams && handles.size() <= 8;
}

}  // namespace

int main() { return run_on_gpu(example); }
