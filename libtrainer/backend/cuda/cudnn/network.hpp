#pragma once

#include <cudnn.h>

#include <array>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "internal/recurrent_engine.hpp"
#include "transfer.hpp"

namespace trainer::internal::cuda {

void destroy_rnn_descriptor(cudnnRNNDescriptor_t descriptor);
void destroy_data_descriptor(cudnnRNNDataDescriptor_t descriptor);
void destroy_tensor_descriptor(cudnnTensorDescriptor_t descriptor);

/// One cuDNN descriptor, for sequences of equal length: a whole stack, or one direction of one layer.
class Network {
 public:
  /// The descriptors and sizes of calls on one number of steps and sequences.
  struct Extent {
    Owned<cudnnRNNDataDescriptor_t, destroy_data_descriptor> x;
    Owned<cudnnRNNDataDescriptor_t, destroy_data_descriptor> y;
    Owned<cudnnTensorDescriptor_t, destroy_tensor_descriptor> h;
    Owned<cudnnTensorDescriptor_t, destroy_tensor_descriptor> c;
    std::array<std::size_t, 2> workspace_bytes;  ///< By cudnnForwardMode_t.
    std::size_t reserve_bytes;
  };
  /// The arguments of a forward call. States may be null.
  struct Forward {
    const Extent* extent;
    void* weights;
    void* x;
    void* y;
    void* h_0;
    void* c_0;
    void* h_n;
    void* c_n;
    void* reserve;  ///< Null for inference.
  };
  struct Backward {
    void* dy;
    void* dh_n;
    void* dc_n;
    void* dx;
    void* dh_0;
    void* dc_0;
    void* dweights;  ///< Added to; null to skip them.
  };

  /// `batch` matters only to CUDNN_RNN_ALGO_PERSIST_DYNAMIC, which compiles kernels for it.
  Network(cudnnHandle_t handle, const RecurrentShape& shape, Precision precision, cudnnRNNAlgo_t algorithm,
          int batch);

  const RecurrentShape& shape() const { return shape_; }
  std::size_t weight_bytes() const { return weight_bytes_; }
  const Extent& extent(cudnnHandle_t handle, int steps, int batch);

  void forward(cudnnHandle_t handle, const Forward& call, void* workspace) const;
  void backward(cudnnHandle_t handle, const Forward& call, const Backward& gradients, void* workspace) const;

  /// Adds the transfers from the canonical weights into cuDNN's. Any inputs of the network past `input` are
  /// marks: a step with the padding's keeps c, and with `blanks`, one with the blank's leaves h = c = 0.
  void pack(std::span<const CellWeights<const void>> cells, Precision type, int input, bool blanks,
            void* packed, std::vector<Transfer>& transfers) const;
  /// Adds the transfers that add cuDNN's gradients to the canonical ones.
  void unpack(void* packed, int input, bool blanks, std::span<const CellWeights<void>> cells, Precision type,
              std::vector<Transfer>& transfers) const;

 private:
  enum class Role { input, recurrent, input_bias, recurrent_bias, projection };
  /// A run of rows of one canonical array, and where cuDNN keeps it.
  struct Part {
    int cell;
    Role role;
    int first_row;
    int rows;
    int columns;
    std::ptrdiff_t offset;  ///< In bytes.
  };

  void locate_weights(cudnnHandle_t handle);
  void add_part(const Part& part);
  template <class T>
  Transfer transfer_of(const Part& part, const CellWeights<T>& cell, Precision type, int input,
                       void* packed) const;

  RecurrentShape shape_;
  Format format_;
  Owned<cudnnRNNDescriptor_t, destroy_rnn_descriptor> descriptor_;
  std::size_t weight_bytes_ = 0;
  std::vector<Part> parts_;
  std::map<std::pair<int, int>, Extent> extents_;  // kept, since a graph may refer to their lengths
};

}  // namespace trainer::internal::cuda
