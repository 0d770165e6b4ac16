#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include <trainer/gather.hpp>

#include "internal/gather_job.hpp"
#include "internal/rows.hpp"

namespace trainer::internal {

class ThreadPool;

struct RowTableState {
  std::int64_t rows = 0;
  int width = 0;
  DType dtype = DType::float32;
  RowTable::Reuse reuse = RowTable::Reuse::often;
  Tensor stored;            ///< None if there is a reader.
  RowTable::Reader reader;  ///< Empty if the rows are stored.

  /// The range of a table of ids, found when it is first asked for.
  mutable std::once_flag scanned;
  mutable std::int32_t lowest_id = 0;
  mutable std::int32_t highest_id = 0;

  std::size_t bytes() const { return 4 * static_cast<std::size_t>(rows) * width; }
  /// Writes `count` rows one after the other.
  void read(std::int64_t first, std::int64_t count, void* to) const;
};

/// What a deferred tensor points to.
struct Deferred : std::enable_shared_from_this<Deferred> {
  Gather gather;
  int batch = 0;
  int features = 0;

  static const Deferred& of(const Tensor& tensor) { return *static_cast<const Deferred*>(tensor.address()); }
};

/// Some sequences of a deferred tensor, which make a dense tensor of their own.
struct DeferredPart {
  const Tensor* tensor;
  int first;
  int count;
  std::size_t offset;  ///< Of the destination within its block, in bytes.
};

/// The jobs that write one source's columns of a part: one, or one for each column of ids that it expands.
/// `table` and what `place` makes of each host array are addresses on the side that will run them.
std::vector<GatherJob> gather_jobs(const DeferredPart& part, std::size_t source, void* block,
                                   const void* table,
                                   const std::function<const void*(std::span<const std::byte>)>& place);

/// Writes the parts, which have equally many sequences, into a block of host memory.
void gather_on_host(std::span<const DeferredPart> parts, void* block, ThreadPool& threads);

/// A tensor [steps, ...] with fewer steps, or with more, which are padding. Only more steps of a tensor that
/// is not deferred take a copy; it must be on the host then.
Tensor with_steps(const Tensor& tensor, int steps);

/// True if the tensor is deferred, and its tables show that the real steps hold only ids from `lowest` to
/// `limit` - 1.
bool ids_surely_within(const Tensor& ids, const Rows& rows, int lowest, int limit);

}  // namespace trainer::internal
