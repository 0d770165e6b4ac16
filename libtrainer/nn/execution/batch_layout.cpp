#include "internal/batch_layout.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "internal/pass_state.hpp"

namespace trainer::internal {
namespace {

bool on_device(const Tensor& tensor) { return tensor && tensor.location() == Location::device; }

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
  if (any_on_device && location == Location::host) {
    throw InvalidArgument("the batch holds device memory, but the context runs on the CPU");
  }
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
  place_items(Location::device);
}

void BatchLayout::add(const Tensor& source, const Shape& shape, int full_length) {
  const bool in_place = options_.in_place && on_device(source);
  items_.push_back({&source, shape, full_length, in_place, 0});
  key_.insert(key_.end(),
              {shape.rank(), shape[0], shape[1], shape[2], source && source.dtype() == DType::float32,
               in_place ? reinterpret_cast<std::intptr_t>(source.address()) : on_device(source)});
}

void BatchLayout::place_items(Location location) {
  for (Item& item : items_) {
    if (item.shape.rank() == 0 || item.in_place || item.source->location() != location) continue;
    item.offset = (bytes_ + 255) / 256 * 256;
    bytes_ = item.offset + 4 * item.shape.elements();
  }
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

void BatchLayout::fill(Backend& backend, void* block, const Header& header) const {
  backend.upload(block, host_bytes_, [&](std::byte* staging) {
    std::memcpy(staging, &header, sizeof header);
    for (const Item& item : items_) {
      if (item.shape.rank() == 0 || on_device(*item.source)) continue;
      if (!*item.source) {
        std::fill_n(reinterpret_cast<std::int32_t*>(staging + item.offset), options_.count, item.full_length);
        continue;
      }
      copy_part(item, staging,
                [](auto* to, auto to_stride, auto* from, auto from_stride, auto bytes, std::size_t rows) {
                  for (std::size_t row = 0; row < rows; ++row)
                    std::memcpy(to + row * to_stride, from + row * from_stride, bytes);
                });
    }
  });
  for (const Item& item : items_) {
    if (!on_device(*item.source) || item.in_place) continue;
    copy_part(item, static_cast<std::byte*>(block), [&](auto... arguments) { backend.copy(arguments...); });
  }
}

}  // namespace trainer::internal
