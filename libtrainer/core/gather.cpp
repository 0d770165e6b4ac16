// Tables and deferred tensors: what they accept, and the jobs that they stand for.
#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include <trainer/detail/messages.hpp>

#include "internal/deferred.hpp"
#include "internal/thread_pool.hpp"

namespace trainer {
namespace {

using internal::Deferred;
using internal::RowTableState;

constexpr std::int64_t max_extent = std::numeric_limits<int>::max() / 2;

std::shared_ptr<RowTableState> make_table(std::int64_t rows, std::int64_t width, DType dtype) {
  require_range("a table's width", width, 1, max_extent);
  auto state = std::make_shared<RowTableState>();
  state->rows = Shape{rows, width}[0];
  state->width = static_cast<int>(width);
  state->dtype = dtype;
  return state;
}

DType dtype_given_by(const Gather::Source& source) {
  return source.one_hot.empty() ? source.table.dtype() : DType::float32;
}

std::int64_t features_of(const Gather::Source& source) {
  return source.one_hot.empty()
             ? source.table.width()
             : std::accumulate(source.one_hot.begin(), source.one_hot.end(), std::int64_t{0});
}

/// The lowest and the highest row number that some step picks; the first is the larger if none does.
std::pair<std::int64_t, std::int64_t> rows_picked(const Gather& gather) {
  constexpr std::int64_t max_row = std::int64_t{1} << 48;
  std::int64_t lowest = max_row;
  std::int64_t highest = -1;
  for (const std::int64_t row : gather.rows.values<std::int32_t>()) {
    if (row >= 0) lowest = std::min(lowest, row), highest = std::max(highest, row);
  }
  for (const auto& [first, count, lead] : gather.spans) {
    if (first < 0 || first >= max_row || count < 0 || lead < 0) {  // require() would be a call for each span
      throw InvalidArgument(concat("a span's first row, count and lead must be 0 or more, not ", first, ", ",
                                   count, " and ", lead));
    }
    const std::int64_t taken = std::min(count, std::max(gather.steps - lead, gather.repeats_first ? 1 : 0));
    if (taken == 0) continue;
    lowest = std::min(lowest, first);
    highest = std::max(highest, first + (taken - 1) * gather.row_stride);
  }
  return {lowest, highest};
}

void check_source(const Gather::Source& source, std::int64_t batch, std::int64_t lowest,
                  std::int64_t highest) {
  const RowTable& table = source.table;
  require(lowest > highest || (source.row_offset >= -lowest && source.row_offset < table.rows() - highest),
          "a gather picks rows ", lowest, " to ", highest, " with an offset of ", source.row_offset,
          ", but its table has ", table.rows());
  require(source.one_hot.empty() ||
              (table.dtype() == DType::int32 && std::ssize(source.one_hot) == table.width() &&
               std::ranges::min(source.one_hot) >= 1),
          "one_hot needs a table of ids, and a size of at least 1 for each of its columns");
  for (const Tensor* numbers : {&source.offsets, &source.divisors}) {
    require(!*numbers ||
                (table.dtype() == DType::float32 && numbers->dtype() == DType::float32 &&
                 numbers->location() == Location::host && numbers->shape() == Shape{batch, table.width()}),
            "offsets and divisors are for a table of floats, and must be host floats [", batch, ", ",
            table.width(), "]");
  }
}

}  // namespace

RowTable::RowTable(const Tensor& rows) {
  require(rows && rows.shape().rank() <= 2 && rows.location() == Location::host,
          "a table takes a host tensor [rows, width] or [rows]");
  const auto state = make_table(rows.shape()[0], rows.shape()[1], rows.dtype());
  state->stored = rows;
  state_ = state;
}

RowTable::RowTable(std::int64_t rows, int width, DType dtype, Reader reader, Reuse reuse) {
  require(reader, "a table needs a reader");
  const auto state = make_table(rows, width, dtype);
  state->reader = std::move(reader);
  state->reuse = reuse;
  state_ = state;
}

std::int64_t RowTable::rows() const { return state_->rows; }
int RowTable::width() const { return state_->width; }
DType RowTable::dtype() const { return state_->dtype; }

Tensor defer(Gather gather) {
  require(!gather.sources.empty(), "a gather needs a source");
  require_range("a gather's steps", gather.steps, 1, max_extent);
  require_range("row_stride", gather.row_stride, 1, max_extent);
  require(gather.spans.empty() == static_cast<bool>(gather.rows), "a gather needs either spans or rows");
  const std::int64_t batch = gather.rows ? gather.rows.shape()[1] : std::ssize(gather.spans);
  require(!gather.rows || (gather.rows.shape() == Shape{gather.steps, batch} && batch > 0),
          "a gather's rows must be [", gather.steps, ", batch]");

  const auto [lowest, highest] = rows_picked(gather);
  const DType dtype = dtype_given_by(gather.sources.front());
  std::int64_t features = 0;
  for (const Gather::Source& source : gather.sources) {
    check_source(source, batch, lowest, highest);
    require(dtype_given_by(source) == dtype, "a gather's sources must all give floats, or all give ids");
    features += features_of(source);
  }
  require(features <= max_extent && batch <= max_extent, "the gather is too large; use smaller batches");
  require(dtype == DType::float32 || gather.noise.width == 0, "noise is for floats, not for ids");

  const Shape shape = gather.flattened                         ? Shape{1, batch, gather.steps * features}
                      : dtype == DType::int32 && features == 1 ? Shape{gather.steps, batch}
                                                               : Shape{gather.steps, batch, features};
  const auto deferred = std::make_shared<Deferred>();
  deferred->gather = std::move(gather);
  deferred->batch = static_cast<int>(batch);
  deferred->features = static_cast<int>(features);
  return {deferred, shape, dtype, Location::deferred};
}

Tensor materialize(const Tensor& tensor) {
  if (tensor.location() != Location::deferred) return tensor;
  Tensor elements(tensor.shape(), tensor.dtype());
  const internal::DeferredPart whole{&tensor, 0, Deferred::of(tensor).batch, 0};
  internal::ThreadPool this_thread(1);
  internal::gather_on_host({&whole, 1}, elements.address(), this_thread);
  return elements;
}

Batch materialize(const Batch& batch) {
  Batch plain = batch;
  for (const auto& [name, field] : batch.fields()) {
    Sequences filled = field;
    filled.values = materialize(field.values);
    plain.set(name, std::move(filled));
  }
  return plain;
}

namespace internal {

std::vector<GatherJob> gather_jobs(const DeferredPart& part, std::size_t source, void* block,
                                   const void* table,
                                   const std::function<const void*(std::span<const std::byte>)>& place) {
  static_assert(sizeof(RowSpan) == sizeof(GatherJob::Span));
  const Deferred& deferred = Deferred::of(*part.tensor);
  const Gather& gather = deferred.gather;
  const Gather::Source& from = gather.sources[source];
  const auto placed = [&](const auto& array) {
    return array.empty() ? nullptr : place(std::as_bytes(std::span(array)));
  };
  std::int64_t column = 0;
  for (std::size_t earlier = 0; earlier < source; ++earlier) column += features_of(gather.sources[earlier]);

  const std::int64_t features = deferred.features;
  GatherJob job{
      .table = static_cast<const std::uint32_t*>(table),
      .table_width = from.table.width(),
      .spans = static_cast<const GatherJob::Span*>(placed(gather.spans)),
      .rows = static_cast<const std::int32_t*>(placed(gather.rows.values<std::int32_t>())),
      .row_stride = gather.row_stride,
      .row_offset = from.row_offset,
      .repeats_first = gather.repeats_first,
      .one_hot = !from.one_hot.empty(),
      .fill = part.tensor->dtype() == DType::int32 ? ~0U : std::bit_cast<std::uint32_t>(gather.fill),
      .offsets = static_cast<const float*>(placed(from.offsets.values())),
      .divisors = static_cast<const float*>(placed(from.divisors.values())),
      .noise_width = gather.noise.width,
      .noise_key = gather.noise.key,
      .first_draw = gather.noise.first + column,
      .steps =
          gather.flattened ? gather.steps : std::min(gather.steps, static_cast<int>(part.tensor->shape()[0])),
      .batch = deferred.batch,
      .features = deferred.features,
      .width = from.table.width(),
      .first = part.first,
      .count = part.count,
      .to = reinterpret_cast<std::uint32_t*>(static_cast<std::byte*>(block) + part.offset) + column,
      .step_stride = gather.flattened ? features : part.count * features,
      .sequence_stride = gather.flattened ? gather.steps * features : features};
  if (!job.one_hot) return {job};

  std::vector<GatherJob> jobs;
  for (const int size : from.one_hot) {
    job.width = size;
    jobs.push_back(job);
    if (job.table != nullptr) ++job.table;
    job.to += size;
    job.first_draw += size;
  }
  return jobs;
}

Tensor with_steps(const Tensor& tensor, int steps) {
  const Shape shape = tensor.shape().with(0, steps);
  if (tensor.location() == Location::deferred) {
    return {std::const_pointer_cast<Deferred>(Deferred::of(tensor).shared_from_this()), shape, tensor.dtype(),
            Location::deferred};
  }
  if (steps <= tensor.shape()[0]) return tensor.slice(0, steps);
  Tensor padded(shape, tensor.dtype());
  std::memcpy(padded.address(), tensor.address(), tensor.bytes());
  return padded;
}

bool ids_surely_within(const Tensor& ids, const Rows& rows, int lowest, int limit) {
  if (ids.location() != Location::deferred) return false;
  const Gather& gather = Deferred::of(ids).gather;
  // A step without a row holds -1.
  if (lowest > -1 && (gather.rows || gather.flattened)) return false;
  for (int b = 0; lowest > -1 && b < rows.batch; ++b) {
    if (gather.spans[b].lead > 0 || gather.spans[b].count < rows.length(b)) return false;
  }
  return std::ranges::all_of(gather.sources, [&](const Gather::Source& source) {
    const RowTableState& table = *source.table.state();
    if (!table.stored || table.rows == 0) return false;
    std::call_once(table.scanned, [&] {
      const auto range = std::ranges::minmax(table.stored.values<std::int32_t>());
      table.lowest_id = range.min;
      table.highest_id = range.max;
    });
    return table.lowest_id >= lowest && table.highest_id < limit;
  });
}

}  // namespace internal
}  // namespace trainer
