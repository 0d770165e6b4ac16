#include "internal/batch_layout.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "internal/context_state.hpp"
#include "internal/feeder.hpp"
#include "internal/pass_state.hpp"

namespace trainer::internal {
namespace {

bool on_device(const Tensor& tensor) { return tensor && tensor.location() == Location::device; }

std::size_t aligned(std::size_t bytes) { return (bytes + 255) / 256 * 256; }

/// Copies rows on the host. Threads share out the bytes, since there may be just one long row.
void copy_rows(ThreadPool& threads, std::byte* to, std::size_t to_stride, const std::byte* from,
               std::size_t from_stride, std::size_t bytes, std::size_t rows) {
  const auto copy_bytes = [&](std::size_t first, std::size_t end) {
    while (first < end) {
      const std::size_t row = first / bytes, column = first % bytes,
                        count = std::min(bytes - column, end - first);
      std::memcpy(to + row * to_stride + column, from + row * from_stride + column, count);
      first += count;
    }
  };
  const std::size_t all = bytes * rows;
  if (all < 512_KiB) return copy_bytes(0, all);
  share_out(threads, static_cast<std::int64_t>(all), static_cast<double>(all), copy_bytes);
}

}  // namespace

int bucket_of(int steps) {
  if (steps <= 1) return steps;
  const int width = std::max(8, static_cast<int>(std::bit_floor(static_cast<unsigned>(steps))) / 4);
  return (steps + width - 1) / width * width;
}

BatchLayout::BatchLayout(const Batch& batch, const Options& options, Location location)
    : batch_(batch), options_(options), location_(location) {
  const auto& fields = batch.fields();
  const bool any_on_device = std::ranges::any_of(fields, [](const auto& field) {
    return on_device(field.second.values) || on_device(field.second.lengths);
  });
  require(!any_on_device || location != Location::host,
          "the batch holds device memory, but the context runs on the CPU");
  options_.in_place = options.in_place && options.count == batch.size();

  for (const auto& [name, field] : fields) {
    // Fields of equal steps are padded alike, and the key says which those are: a pair that is wrong
    // before padding must not pass as one that was right.
    std::int64_t same_steps = 0;
    bool ragged = false;
    for (const auto& other : fields) {
      const bool same = other.second.steps() == field.steps();
      same_steps = 2 * same_steps + (same ? 1 : 0);
      ragged = ragged || (same && other.second.lengths);
    }
    const bool pads = options.pads && ragged && !any_on_device && field.steps() > 1;
    const int steps = pads ? bucket_of(field.steps()) : field.steps();
    padded_ = padded_ || steps != field.steps();
    key_.insert(key_.end(), {static_cast<std::int64_t>(hash_name(name)), same_steps});
    add(field.values, field.values.shape().with(0, steps).with(1, options.count), 0);
    add(field.lengths, field.lengths || pads ? Shape{options.count} : Shape{}, field.steps());
  }
  place_items(Location::host);
  host_bytes_ = bytes_;
  place_items(Location::deferred);
  fed_bytes_ = bytes_;
  place_items(Location::device);
}

void BatchLayout::add(const Tensor& source, const Shape& shape, int full_length) {
  const bool in_place = options_.in_place && on_device(source);
  items_.push_back({&source, shape, full_length, in_place, 0});
  key_.insert(key_.end(),
              {shape.rank(), shape[0], shape[1], shape[2], source && source.dtype() == DType::float32,
               in_place ? reinterpret_cast<std::intptr_t>(source.address())
                        : static_cast<std::intptr_t>(source.location())});
}

void BatchLayout::place_items(Location location) {
  for (Item& item : items_) {
    if (item.shape.rank() == 0 || item.in_place || item.source->location() != location) continue;
    item.offset = aligned(bytes_);
    bytes_ = item.offset + 4 * item.shape.elements();
  }
  bytes_ = aligned(bytes_);
}

std::int64_t BatchLayout::unpadded(std::int64_t steps) const {
  std::int64_t longest = 0;
  for (std::size_t i = 0; i < batch_.fields().size(); ++i) {
    const auto& [name, field] = batch_.fields()[i];
    if (items_[2 * i].shape[0] != steps) continue;
    if (name == "input") return field.steps();
    longest = std::max<std::int64_t>(longest, field.steps());
  }
  return longest > 0 ? longest : steps;
}

Batch BatchLayout::place(const std::shared_ptr<void>& block) const {
  const auto tensor_of = [&](const Item& item) -> Tensor {
    if (item.shape.rank() == 0) return {};
    const DType dtype = *item.source ? item.source->dtype() : DType::int32;
    // Layers hold on to what they read, which must not keep the caller's tensors alive.
    void* address =
        item.in_place ? item.source->address() : static_cast<std::byte*>(block.get()) + item.offset;
    return {std::shared_ptr<void>(block, address), item.shape, dtype, location_};
  };
  Batch placed;
  auto item = items_.begin();
  for (const auto& field : batch_.fields()) {
    placed.set(field.first, {tensor_of(item[0]), tensor_of(item[1])});
    item += 2;
  }
  return placed;
}

// Calls copy(to, to_stride, from, from_stride, bytes, rows) for this part's sequences of a tensor.
template <class Copy>
void BatchLayout::copy_part(const Item& item, std::byte* block, Copy copy) const {
  const Shape& shape = item.source->shape();
  const std::size_t sequence = 4 * shape[2];
  const std::size_t steps = shape.rank() == 1 ? 1 : shape[0];
  const auto* from = static_cast<const std::byte*>(item.source->address()) + options_.first * sequence;
  const std::size_t row = options_.count * sequence;
  if (options_.count == batch_.size()) {
    copy(block + item.offset, steps * row, from, steps * row, steps * row, 1);
  } else {
    copy(block + item.offset, row, from, batch_.size() * sequence, row, steps);
  }
}

void BatchLayout::fill(ContextState& context, void* block, const Header& header) const {
  Feeder& feeder = context.feeder();
  const auto write_host_items = [&](std::byte* staging) {
    std::memcpy(staging, &header, sizeof header);
    for (const Item& item : items_) {
      if (item.shape.rank() == 0 || item.source->location() != Location::host) continue;
      if (*item.source) {
        copy_part(item, staging, [&](auto... arguments) { copy_rows(feeder.threads(), arguments...); });
      } else {
        std::fill_n(reinterpret_cast<std::int32_t*>(staging + item.offset), options_.count, item.full_length);
      }
    }
  };
  std::vector<DeferredPart> deferred;
  for (const Item& item : items_) {
    if (item.source->location() == Location::deferred)
      deferred.push_back({item.source, options_.first, options_.count, item.offset});
  }
  feeder.feed(block, fed_bytes_, host_bytes_, write_host_items, deferred);
  for (const Item& item : items_) {
    if (!on_device(*item.source) || item.in_place) continue;
    copy_part(item, static_cast<std::byte*>(block),
              [&](auto... arguments) { context.backend().copy(arguments...); });
  }
}

}  // namespace trainer::internal
