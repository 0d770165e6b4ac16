#pragma once

#include <cstddef>
#include <memory>

#include <trainer/allocator.hpp>

namespace trainer::internal {

/// Uninitialised memory from an Arena, aligned to 256 bytes. It goes back when the last copy dies, and
/// work already queued on the context's stream may still use it.
template <class T>
using Buffer = std::shared_ptr<T[]>;

/// The temporaries of one step.
///
/// A step is first *planned*: it runs with made-up addresses and nothing computed, which tells exactly how
/// much it needs. So an operation must take the same buffers in the same order whether planning or not,
/// with sizes that follow from shapes alone, and while planning it must touch no tensor, lengths included.
class Arena {
 public:
  virtual ~Arena() = default;

  virtual bool planning() const = 0;
  virtual std::shared_ptr<void> take_bytes(std::size_t bytes, Use use) = 0;

  template <class T>
  Buffer<T> take(std::size_t count, Use use = Use::workspace) {
    return std::static_pointer_cast<T[]>(take_bytes(count * sizeof(T), use));
  }
};

}  // namespace trainer::internal
