#include "cudnn/network.hpp"

#include "cudnn/blank_steps.hpp"
#include "libraries.hpp"

namespace trainer::internal::cuda {
namespace {

constexpr std::array cell_modes{CUDNN_LSTM, CUDNN_GRU};  // by Cell

cudnnDataType_t type_of(Format format) {
  return format == Format::fp32   ? CUDNN_DATA_FLOAT
         : format == Format::bf16 ? CUDNN_DATA_BFLOAT16
                                  : CUDNN_DATA_HALF;
}

cudnnMathType_t math_of(Precision precision) {
  if (precision == Precision::fp32) return CUDNN_FMA_MATH;  // the default would permit TF32
  return precision == Precision::tf32 ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
}

auto make_tensor_descriptor() {
  cudnnTensorDescriptor_t descriptor = nullptr;
  TRAINER_CUDNN(cudnnCreateTensorDescriptor, &descriptor);
  return Owned<cudnnTensorDescriptor_t, destroy_tensor_descriptor>(descriptor);
}

auto describe_state(Format format, int cells, int batch, int width) {
  auto descriptor = make_tensor_descriptor();
  const std::array extents{cells, batch, width};
  const std::array strides{batch * width, width, 1};
  TRAINER_CUDNN(cudnnSetTensorNdDescriptor, descriptor.get(), type_of(format), 3, extents.data(),
                strides.data());
  return descriptor;
}

auto describe_sequences(Format format, int steps, int batch, int width) {
  cudnnRNNDataDescriptor_t made = nullptr;
  TRAINER_CUDNN(cudnnCreateRNNDataDescriptor, &made);
  Owned<cudnnRNNDataDescriptor_t, destroy_data_descriptor> descriptor(made);
  const std::vector<int> lengths(batch, steps);
  TRAINER_CUDNN(cudnnSetRNNDataDescriptor, made, type_of(format), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                steps, batch, width, lengths.data(), nullptr);
  return descriptor;
}

}  // namespace

void destroy_rnn_descriptor(cudnnRNNDescriptor_t descriptor) {
  TRAINER_SYMBOL(cudnn_library(), cudnnDestroyRNNDescriptor)(descriptor);
}
void destroy_data_descriptor(cudnnRNNDataDescriptor_t descriptor) {
  TRAINER_SYMBOL(cudnn_library(), cudnnDestroyRNNDataDescriptor)(descriptor);
}
void destroy_tensor_descriptor(cudnnTensorDescriptor_t descriptor) {
  TRAINER_SYMBOL(cudnn_library(), cudnnDestroyTensorDescriptor)(descriptor);
}

Network::Network(cudnnHandle_t handle, const RecurrentShape& shape, Precision precision,
                 cudnnRNNAlgo_t algorithm, int batch)
    : shape_(shape), format_(format_of(precision)) {
  cudnnRNNDescriptor_t made = nullptr;
  TRAINER_CUDNN(cudnnCreateRNNDescriptor, &made);
  descriptor_.reset(made);
  TRAINER_CUDNN(cudnnSetRNNDescriptor_v8, made, algorithm, cell_modes[static_cast<int>(shape.cell)],
                CUDNN_RNN_DOUBLE_BIAS, shape.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
                CUDNN_LINEAR_INPUT, type_of(format_), CUDNN_DATA_FLOAT, math_of(precision), shape.input,
                shape.hidden, shape.state(), shape.layers, nullptr, CUDNN_RNN_PADDED_IO_DISABLED);
  if (algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC) TRAINER_CUDNN(cudnnBuildRNNDynamic, handle, made, batch);
  TRAINER_CUDNN(cudnnGetRNNWeightSpaceSize, handle, made, &weight_bytes_);
  locate_weights(handle);
}

void Network::locate_weights(cudnnHandle_t handle) {
  const auto matrix_descriptor = make_tensor_descriptor();
  const auto bias_descriptor = make_tensor_descriptor();
  // cuDNN only adds offsets to this address.
  auto* const base =
      reinterpret_cast<std::byte*>(std::uintptr_t{1} << 40U);  // NOLINT(performance-no-int-to-ptr)
  const auto offsets_of = [&](int cell, int id) {
    void* matrix = nullptr;
    void* bias = nullptr;
    TRAINER_CUDNN(cudnnGetRNNWeightParams, handle, descriptor_.get(), cell, weight_bytes_, base, id,
                  matrix_descriptor.get(), &matrix, bias_descriptor.get(), &bias);
    return std::pair(static_cast<std::byte*>(matrix) - base, static_cast<std::byte*>(bias) - base);
  };

  // cuDNN numbers the input matrices of the gates, then the recurrent ones, both in PyTorch's order.
  const int gates = shape_.gates();
  const int hidden = shape_.hidden;
  for (int cell = 0; cell < shape_.layers * shape_.directions; ++cell) {
    for (int id = 0; id < 2 * gates; ++id) {
      const int columns = id < gates ? shape_.input_of(cell / shape_.directions) : shape_.state();
      add_part({cell, id < gates ? Role::input : Role::recurrent, id % gates * hidden, hidden, columns,
                offsets_of(cell, id).first});
    }
    for (int id = 0; id < 2 * gates; ++id) {
      add_part({cell, id < gates ? Role::input_bias : Role::recurrent_bias, id % gates, 1, hidden,
                offsets_of(cell, id).second});
    }
    if (shape_.projection > 0) {
      add_part({cell, Role::projection, 0, shape_.projection, hidden, offsets_of(cell, 2 * gates).first});
    }
  }
}

void Network::add_part(const Part& part) {
  if (!parts_.empty()) {
    Part& last = parts_.back();
    if (last.cell == part.cell && last.role == part.role &&
        last.offset + std::ptrdiff_t{last.rows} * last.columns * size_of(format_) == part.offset) {
      last.rows += part.rows;
      return;
    }
  }
  parts_.push_back(part);
}

template <class T>
Transfer Network::transfer_of(const Part& part, const CellWeights<T>& cell, Precision type, int input,
                              void* packed) const {
  const std::array arrays{cell.input, cell.recurrent, cell.input_bias, cell.recurrent_bias, cell.projection};
  const int width = part.role == Role::input && part.cell < shape_.directions ? input : part.columns;
  return {Matrix::of(arrays[static_cast<int>(part.role)], width, type).at(part.first_row),
          {static_cast<std::byte*>(packed) + part.offset, part.columns, format_},
          plain_rows(part.rows),
          width};
}

// A blank step can close the gates, but a GRU's candidate would still be tanh of its input bias. So with
// blanks the input biases become the weights of the real steps' mark, and cuDNN's own are zeros.
void Network::pack(std::span<const CellWeights<const void>> cells, Precision type, int input, bool blanks,
                   void* packed, std::vector<Transfer>& transfers) const {
  // Far enough out that a sigmoid is exactly 0 or 1, and exact in every format.
  constexpr float saturated = 16384;
  // By gate. In either cell the second keeps the memory, and the third is the candidate.
  constexpr std::array<float, 4> of_padding{-saturated, saturated, 0, -saturated};
  constexpr std::array<float, 4> of_blank{-saturated, -saturated, 0, -saturated};
  const Rows units = plain_rows(shape_.hidden);
  for (const Part& part : parts_) {
    Transfer whole = transfer_of(part, cells[part.cell], type, input, packed);
    if (whole.width == part.columns) {
      if (blanks && part.role == Role::input_bias) whole.tail = std::exchange(whole.width, 0);
      transfers.push_back(whole);
      continue;
    }
    const int marks = part.columns - input;
    const Matrix biases = Matrix::of(cells[part.cell].input_bias, 1, type).at(part.first_row);
    for (int row = 0; row < part.rows; row += shape_.hidden) {
      const int gate = (part.first_row + row) / shape_.hidden;
      transfers.push_back(
          {whole.from.at(row), whole.to.at(row), units, input, blanks ? 1 : marks, of_padding[gate]});
      if (!blanks) continue;
      transfers.push_back({biases.at(row), whole.to.at(row, input + real_mark), units, 1, marks - blank_mark,
                           of_blank[gate]});
    }
  }
}

void Network::unpack(void* packed, int input, bool blanks, std::span<const CellWeights<void>> cells,
                     Precision type, std::vector<Transfer>& transfers) const {
  for (const Part& part : parts_) {
    if (blanks && part.role == Role::input_bias) continue;
    const Transfer in = transfer_of(part, cells[part.cell], type, input, packed);
    transfers.push_back({.from = in.to, .to = in.from, .rows = in.rows, .width = in.width, .add = true});
    if (!blanks || part.role != Role::input) continue;
    transfers.push_back({.from = in.to.at(0, input + real_mark),
                         .to = Matrix::of(cells[part.cell].input_bias, 1, type).at(part.first_row),
                         .rows = in.rows,
                         .width = 1,
                         .add = true});
  }
}

const Network::Extent& Network::extent(cudnnHandle_t handle, int steps, int batch) {
  if (const auto found = extents_.find({steps, batch}); found != extents_.end()) return found->second;
  const int cells = shape_.layers * shape_.directions;
  Extent made{describe_sequences(format_, steps, batch, shape_.input),
              describe_sequences(format_, steps, batch, shape_.output()),
              describe_state(format_, cells, batch, shape_.state()),
              describe_state(format_, cells, batch, shape_.hidden)};
  // Sizes don't grow steadily with the shape, so each is asked for. Training comes last, for the reserve.
  for (const auto mode : {CUDNN_FWD_MODE_INFERENCE, CUDNN_FWD_MODE_TRAINING}) {
    TRAINER_CUDNN(cudnnGetRNNTempSpaceSizes, handle, descriptor_.get(), mode, made.x.get(),
                  &made.workspace_bytes[mode], &made.reserve_bytes);
  }
  return extents_.emplace(std::pair(steps, batch), std::move(made)).first->second;
}

void Network::forward(cudnnHandle_t handle, const Forward& call, void* workspace) const {
  const Extent& extent = *call.extent;
  const auto mode = call.reserve != nullptr ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
  TRAINER_CUDNN(cudnnRNNForward, handle, descriptor_.get(), mode, nullptr, extent.x.get(), call.x,
                extent.y.get(), call.y, extent.h.get(), call.h_0, call.h_n, extent.c.get(), call.c_0,
                call.c_n, weight_bytes_, call.weights, extent.workspace_bytes[mode], workspace,
                call.reserve != nullptr ? extent.reserve_bytes : 0, call.reserve);
}

void Network::backward(cudnnHandle_t handle, const Forward& call, const Backward& gradients,
                       void* workspace) const {
  const Extent& extent = *call.extent;
  const std::size_t workspace_bytes = extent.workspace_bytes[CUDNN_FWD_MODE_TRAINING];
  TRAINER_CUDNN(cudnnRNNBackwardData_v8, handle, descriptor_.get(), nullptr, extent.y.get(), call.y,
                gradients.dy, extent.x.get(), gradients.dx, extent.h.get(), call.h_0, gradients.dh_n,
                gradients.dh_0, extent.c.get(), call.c_0, gradients.dc_n, gradients.dc_0, weight_bytes_,
                call.weights, workspace_bytes, workspace, extent.reserve_bytes, call.reserve);
  if (gradients.dweights == nullptr) return;
  TRAINER_CUDNN(cudnnRNNBackwardWeights_v8, handle, descriptor_.get(), CUDNN_WGRAD_MODE_ADD, nullptr,
                extent.x.get(), call.x, extent.h.get(), call.h_0, extent.y.get(), call.y, weight_bytes_,
                gradients.dweights, workspace_bytes, workspace, extent.reserve_bytes, call.reserve);
}

}  // namespace trainer::internal::cuda
