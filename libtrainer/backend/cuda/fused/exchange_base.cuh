// What the exchanges have in common; exchange.cuh has their contract.
#pragma once

#include "fused/split_roles.cuh"

namespace trainer::internal::cuda {

enum class Addressing { broadcast, point_to_point };

/// An exchange that has no use for a member inherits it from here.
template <Format format, SplitGeometry shape>
struct ExchangeBase {
  static constexpr int blocks = shape.blocks();
  static constexpr int span_bytes = sizeof(Span<format>);
  static constexpr int piece_bytes = shape.own_spans() * span_bytes;
  static constexpr int bytes = blocks * piece_bytes;  ///< Of a message.
  static constexpr int threads = shape.group_threads();
  static constexpr bool multicasts = false;
  using Message = Span<format>[shape.spans()];

  /// Of a group's global memory, `bytes_each` long.
  static __device__ std::byte* ring_of(const SplitLaunch& launch, int group, std::size_t bytes_each) {
    return launch.rings + (blockIdx.y * launch.groups + group) * bytes_each;
  }

  template <class Group>
  static __device__ void open(Group*, int) {}
  static __device__ void await_peers() {}
  static __device__ void close() {}
  static __device__ float spare_tag_bit(float value, bool /*is_tagged*/) { return value; }
  __device__ void sent() const {}
  __device__ void deliver(int /*number*/, unsigned /*thread*/) const {}
  __device__ void release(int /*number*/, unsigned /*thread*/) const {}
};

}  // namespace trainer::internal::cuda
