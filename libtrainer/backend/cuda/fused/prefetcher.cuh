// Brings a thread's inputs from global memory some steps before it needs them, since a step is about as short
// as that memory's latency.
//
//   depth 4:  global --cp.async, 4 steps ahead--> shared memory --> registers
//   depth 0:  global --prefetch, 4 steps ahead--> L2 --load, 1 step ahead--> registers
#pragma once

#include "fused/ptx.cuh"

namespace trainer::internal::cuda {

/// `Inputs<n>` is a struct of arrays that hold one step's inputs for n threads, of which this is `thread`.
/// Its member of() picks one thread's.
template <template <int> class Inputs, int depth, int threads>
struct Prefetcher {
  static constexpr int lookahead = depth;
  struct Storage {
    Inputs<threads> stages[depth];
  };

  __device__ Prefetcher(Storage& shared, unsigned index) : storage(shared), thread(index) {}

  __device__ Inputs<threads>& stage(int step) const { return storage.stages[step & (depth - 1)]; }
  /// Zeros unless `valid`, and nothing at all unless `wanted`.
  template <class T>
  static __device__ void load(bool valid, T& to, const T* from, bool wanted = true) {
    ptx::cp_async_if(wanted, valid, &to, from);
  }
  /// Ends the loads of a step.
  static __device__ void commit() { ptx::cp_async_commit(); }
  /// Waits for the oldest step that is under way, which is this one.
  __device__ Inputs<1> take(int step) const {
    ptx::cp_async_wait<depth - 1>();
    return stage(step).of(thread);
  }

  Storage& storage;
  unsigned thread;
};

template <template <int> class Inputs, int threads>
struct Prefetcher<Inputs, 0, threads> {
  static constexpr int lookahead = 1;
  static constexpr unsigned thread = 0;
  struct Storage {};

  __device__ Prefetcher(Storage&, unsigned) {}

  __device__ Inputs<1>& stage(int) { return held; }
  template <class T>
  static __device__ void load(bool valid, T& to, const T* from, bool wanted = true) {
    if (wanted) to = {};
    if (wanted && valid) to = *from;
  }
  static __device__ void commit() {}
  __device__ Inputs<1> take(int) const { return held; }

  Inputs<1> held{};
};

/// How many steps ahead a prefetcher without shared memory has the L2 cache fetch.
constexpr int l2_lookahead = 4;

}  // namespace trainer::internal::cuda
