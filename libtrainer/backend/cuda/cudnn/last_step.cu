// Moves between a state [batch, width] and each sequence's last real step of y [steps, batch, width], with a
// thread for each element of the state.
//
//   sequence 0   y y y [y]
//   sequence 1   y [y] . .
//   sequence 2   . . . .      empty: h_0 passes through
#include "cudnn/last_step.hpp"
#include "formats.cuh"
#include "launch.cuh"

namespace trainer::internal::cuda {
namespace {

// Calls visit(index in the state, index in `y` of the same feature at the last step, or -1 if there is none).
template <class Visit>
__global__ void visit_last_steps(Rows rows, int width, std::int64_t stride, Visit visit) {
  const std::int64_t index = thread_index();
  const std::int64_t sequence = index / width;
  if (sequence >= rows.batch) return;
  const std::int64_t length = rows.length(sequence);
  visit(index, length > 0 ? ((length - 1) * rows.batch + sequence) * stride + index % width : -1);
}

struct Gather {
  Matrix y;
  const float* h_0;
  float* h_n;
  __device__ void operator()(std::int64_t index, std::int64_t last) const {
    h_n[index] = last >= 0 ? load(y, last) : h_0 != nullptr ? h_0[index] : 0;
  }
};

struct Add {
  const float* dh_n;
  Matrix dy;
  __device__ void operator()(std::int64_t index, std::int64_t last) const {
    if (last >= 0) store(dy, last, load(dy, last) + dh_n[index]);
  }
};

struct PassThrough {
  const float* dh_n;
  float* dh_0;
  __device__ void operator()(std::int64_t index, std::int64_t last) const {
    if (last < 0) dh_0[index] = dh_n[index];
  }
};

template <class Visit>
void visit(const Queue& queue, const Rows& rows, int width, std::int64_t stride, const Visit& visitor) {
  launch(queue, visit_last_steps<Visit>, threads_for(std::int64_t{rows.batch} * width), rows, width, stride,
         visitor);
}

}  // namespace

void gather_last_steps(const Queue& queue, const Rows& rows, int width, const Matrix& y, const float* h_0,
                       float* h_n) {
  visit(queue, rows, width, y.stride, Gather{y, h_0, h_n});
}

void add_to_last_steps(const Queue& queue, const Rows& rows, int width, const float* dh_n, const Matrix& dy) {
  visit(queue, rows, width, dy.stride, Add{dh_n, dy});
}

void pass_through_empty(const Queue& queue, const Rows& rows, int width, const float* dh_n, float* dh_0) {
  visit(queue, rows, width, 0, PassThrough{dh_n, dh_0});
}

}  // namespace trainer::internal::cuda
