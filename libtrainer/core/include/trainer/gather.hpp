#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <trainer/batch.hpp>

// A batch can say which rows of stored tables it consists of, instead of holding them. The pass that takes it
// then writes the elements straight to where it needs them: on a GPU from a copy of the tables that stays
// there, or if that doesn't fit, with several threads into pinned memory. All ways give the same bits.
namespace trainer {

namespace internal {
struct RowTableState;
}

/// Rows of floats or of int32 ids, of one width. Copies refer to the same table.
class TRAINER_API RowTable {
 public:
  /// Asks a reader for `count` rows from `first` on.
  struct Request {
    std::int64_t first = 0;
    std::int64_t count = 0;
    void* data = nullptr;
    std::int64_t stride = 0;  ///< Elements from one row's start to the next one's.

    /// Where row `first + i` goes. It is not cleared, and what lies between the rows is not the reader's.
    template <Element T = float>
    T* row(std::int64_t i) const {
      return static_cast<T*>(data) + i * stride;
    }
  };
  /// Several threads call it at once, and a row must come out the same each time. It may throw, but must not
  /// use the context.
  using Reader = std::function<void(const Request&)>;
  enum class Reuse {
    often,  ///< Worth a copy on the device.
    once,   ///< Made for one batch, as augmented or generated examples are.
  };

  /// Shares a host tensor [rows, width] or [rows], whose elements must not change while the table lives.
  explicit RowTable(const Tensor& rows);
  /// Rows that are made when they are needed: converted from a mapped file, say.
  RowTable(std::int64_t rows, int width, DType dtype, Reader reader, Reuse reuse = Reuse::often);

  std::int64_t rows() const;
  int width() const;
  DType dtype() const;

  const std::shared_ptr<const internal::RowTableState>& state() const { return state_; }

 private:
  std::shared_ptr<const internal::RowTableState> state_;
};

/// One sequence: `lead` steps without a row of their own, then `count` rows, then none.
struct RowSpan {
  std::int64_t first = 0;
  std::int32_t count = 0;
  std::int32_t lead = 0;
};

/// Adds `width * (u - 0.5)` to element i of a [steps, batch, features] tensor, where u is uniform draw
/// `first + i` of the stream `key`. Random::uniform_noise makes one.
struct UniformNoise {
  double width = 0;  ///< 0 for no noise.
  std::uint64_t key = 0;
  std::uint64_t first = 0;
};

/// How to make one tensor of a batch. Each step picks a row number, and its features are that row of each
/// source, side by side.
struct Gather {
  struct Source {
    RowTable table;
    /// If given, the table holds ids, and column c becomes one_hot[c] floats: 1 at its id, and all 0 for an
    /// id outside them.
    std::vector<int> one_hot{};
    /// Host floats [batch, width], or none. A float becomes (value - offset) / divisor, so an infinite
    /// divisor hides it.
    Tensor offsets{};
    Tensor divisors{};
    std::int64_t row_offset = 0;  ///< Added to the step's row number, as for inputs known in advance.
  };

  /// All give floats, or all give ids. One column of ids makes [steps, batch].
  std::vector<Source> sources{};
  int steps = 1;

  /// One for each sequence. What reaches past `steps` is left out.
  std::vector<RowSpan> spans{};
  std::int64_t row_stride = 1;  ///< From one step's row to the next one's.
  bool repeats_first = false;   ///< Whether leading steps take the span's first row.
  /// In place of spans: host int32 [steps, batch], the row of each step, or -1 for none.
  Tensor rows{};

  float fill = 0;  ///< For floats at a step without a row. Ids get -1.
  UniformNoise noise{};
  /// Makes [1, batch, steps * features]: each sequence as one step.
  bool flattened = false;
};

/// A tensor in Location::deferred: it has a shape but no elements yet. It serves as the values of a batch's
/// field wherever a batch is run, and keeps its tables alive. Throws InvalidArgument for a row that a table
/// lacks.
TRAINER_API Tensor defer(Gather gather);

/// A deferred tensor's elements in a new host tensor. Any other tensor is returned as it is.
TRAINER_API Tensor materialize(const Tensor& tensor);
TRAINER_API Batch materialize(const Batch& batch);

}  // namespace trainer
