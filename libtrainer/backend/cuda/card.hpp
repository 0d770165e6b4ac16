#pragma once

#include <cstddef>
#include <string>

#include "check.hpp"

struct CUgreenCtx_st;

namespace trainer::internal::cuda {

/// A GPU, or the part of one that a context may use. All choices of kernels and engines follow from this.
struct Card {
  int ordinal;
  std::string name;
  int capability;  ///< 90 for Hopper.
  int multiprocessors;
  std::size_t shared_bytes;  ///< The most that one block may have.
  double cycles_per_mma;     ///< A multiprocessor's time for one mma.sync of 16 x 8 x 16, summed in fp32.
  double bytes_per_cycle;    ///< What its multiprocessors together can move to and from memory.
  CUgreenCtx_st* partition;  ///< The green context that its streams belong to; null for the whole GPU.

  /// Makes the partition the thread's context until its DeviceGuard ends, so that streams which libraries
  /// make for themselves lie in it too.
  void enter_partition() const;
  /// Non-blocking, and within the partition. Where two compete for multiprocessors, an `urgent` one goes
  /// first.
  OwnedStream make_stream(bool urgent = false) const;
};

/// Describes the current device, or the part of it that the caller's stream runs on; that may be null.
///
/// Two environment variables make a card pass for a lesser one. TRAINER_CAPABILITY=86 leaves it the
/// instructions, precisions and shared memory of that compute capability, and TRAINER_MULTIPROCESSORS=32
/// about that many multiprocessors. Throws InvalidArgument for a value that this card can't stand for.
Card describe_card(int ordinal, cudaStream_t callers_stream);

}  // namespace trainer::internal::cuda
