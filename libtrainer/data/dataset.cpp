#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>

#include <trainer/dataset.hpp>
#include <trainer/detail/concat.hpp>

#include "internal/random.hpp"

namespace trainer {

using detail::concat;

Random::Random(std::uint64_t seed, std::uint64_t stream)
    : key_(internal::mix(internal::mix(seed, 0), stream)) {}

std::uint64_t Random::bits() { return internal::mix(key_, drawn_++); }

std::size_t Random::below(std::size_t count) {
  if (count == 0) throw InvalidArgument("Random::below needs a count of at least 1");
  return bits() % count;
}

double Random::uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

std::vector<std::size_t> Random::permutation(std::size_t count) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), std::size_t{0});
  for (std::size_t left = count; left > 1; --left) std::swap(order[left - 1], order[below(left)]);
  return order;
}

std::size_t Examples::start(const Epoch& epoch) {
  if (epoch.batch_size < 1) {
    throw InvalidArgument(concat("the batch size must be at least 1, not ", epoch.batch_size));
  }
  epoch_ = epoch;
  order_ = Random(epoch.seed).permutation(size());
  if (!epoch.training) std::iota(order_.begin(), order_.end(), std::size_t{0});
  return (order_.size() + epoch.batch_size - 1) / epoch.batch_size;
}

Batch Examples::batch(std::size_t index) {
  const auto batch_size = static_cast<std::size_t>(epoch_.batch_size);
  if (index >= (order_.size() + batch_size - 1) / batch_size) {
    throw InvalidArgument(concat("the epoch has no batch ", index, "; start() tells how many it has"));
  }
  const auto rest = std::span(order_).subspan(index * batch_size);
  Random noise(epoch_.seed, index + 1);
  return gather(rest.first(std::min(batch_size, rest.size())), epoch_.training ? &noise : nullptr);
}

Batch Examples::largest() {
  if (order_.empty()) throw InvalidArgument("the data set is empty, or start() was not called");
  std::size_t longest = 0;
  for (std::size_t example = 1; example < order_.size(); ++example) {
    if (steps(example) > steps(longest)) longest = example;
  }
  std::vector<std::size_t> examples(std::min<std::size_t>(epoch_.batch_size, order_.size()));
  std::iota(examples.begin(), examples.end(), std::size_t{0});
  examples.back() = std::max(examples.back(), longest);
  return gather(examples, nullptr);
}

void InMemoryDataset::add(const Tensor& input, const Tensor& target) {
  std::vector<Field> fields{{"input", input}};
  if (target) fields.emplace_back("target", target);
  add_fields(fields);
}

void InMemoryDataset::add(const Tensor& input, std::int32_t label) { add(input, Tensor::view(&label, {1})); }

void InMemoryDataset::add_fields(const std::vector<Field>& fields) {
  if (fields.empty() || (!columns_.empty() && fields.size() != columns_.size())) {
    throw InvalidArgument(concat("example ", size(), " has ", fields.size(),
                                 " fields; each needs as many as the first, and at least one"));
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto& [name, tensor] = fields[i];
    const Shape& shape = tensor.shape();
    const bool well_formed = shape.rank() == 2 || (shape.rank() == 1 && tensor.dtype() == DType::int32);
    const auto field = [&, &name = name] {
      return concat("the field \"", name, "\" of example ", size(), ", of shape ", shape.to_string());
    };
    if (!well_formed || tensor.location() != Location::host || shape[1] < 1 ||
        shape[0] > std::numeric_limits<int>::max() / 2) {
      throw InvalidArgument(field() + ", must be float [steps, features] or int32 [steps], on the host");
    }
    if (columns_.empty()) continue;
    const Column& first = columns_[i];
    if (name != first.name || tensor.dtype() != first.dtype || shape.with(0, 0) != first.shape.with(0, 0)) {
      throw InvalidArgument(concat(field(), ", may differ from the first example's (\"", first.name, "\", ",
                                   first.shape.to_string(),
                                   ") only in its steps, not in name, type or width"));
    }
  }

  const std::size_t example = size();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto& [name, tensor] = fields[i];
    if (example == 0) columns_.push_back({name, tensor.dtype(), tensor.shape(), {}, {0}});
    Column& column = columns_[i];
    const std::size_t end = column.elements.size();
    column.elements.resize(end + tensor.size());
    if (tensor.size() > 0) std::memcpy(&column.elements[end], tensor.address(), tensor.bytes());
    const auto length = static_cast<std::size_t>(tensor.shape()[0]);
    column.starts.push_back(column.starts.back() + length);
    if (length > column.starts[column.longest + 1] - column.starts[column.longest]) column.longest = example;
  }
}

std::size_t InMemoryDataset::size() const { return columns_.empty() ? 0 : columns_[0].starts.size() - 1; }

int InMemoryDataset::steps(std::size_t example) const {
  if (example >= size()) throw InvalidArgument(concat("there is no example ", example, " among ", size()));
  return static_cast<int>(columns_[0].starts[example + 1] - columns_[0].starts[example]);
}

Batch InMemoryDataset::gather(std::span<const std::size_t> examples, Random* /*noise*/) {
  std::vector<Piece> pieces;
  pieces.reserve(examples.size());
  for (const std::size_t example : examples) pieces.push_back({example, 0, std::numeric_limits<int>::max()});
  return cut(pieces);
}

Batch InMemoryDataset::largest() {
  // Each field may be longest in another example, as transcripts and their recordings are.
  Batch largest = Examples::largest();
  for (const Column& column : columns_) {
    const Sequences* field = largest.find(column.name);
    const std::size_t most = column.starts[column.longest + 1] - column.starts[column.longest];
    if (field == nullptr || static_cast<std::size_t>(field->steps()) >= most) continue;
    std::vector<std::size_t> examples(largest.size());
    std::iota(examples.begin(), examples.end(), std::size_t{0});
    examples.back() = column.longest;
    largest.set(column.name, gather(examples, nullptr)[column.name]);
  }
  return largest;
}

Batch InMemoryDataset::cut(std::span<const Piece> pieces) const {
  for (const Piece& piece : pieces) {
    if (piece.example >= size() || piece.first < 0 || piece.count < 0) {
      throw InvalidArgument(concat("there is no step ", piece.first, " of example ", piece.example));
    }
  }
  const auto count = static_cast<std::int64_t>(pieces.size());
  Batch batch;
  for (const Column& column : columns_) {
    Tensor lengths({count}, DType::int32);
    const std::span<std::int32_t> length = lengths.values<std::int32_t>();
    std::int32_t most = 1;
    for (std::int64_t b = 0; b < count; ++b) {
      const Piece& piece = pieces[b];
      const auto all = static_cast<int>(column.starts[piece.example + 1] - column.starts[piece.example]);
      length[b] = std::clamp(all - piece.first, 0, piece.count);
      most = std::max(most, length[b]);
    }
    const bool ragged = std::any_of(length.begin(), length.end(), [&](int own) { return own < most; });

    const std::int64_t width = column.shape[1];
    Tensor values(column.shape.rank() == 1 ? Shape{most, count} : Shape{most, count, width}, column.dtype);
    if (ragged && column.dtype == DType::int32) std::fill_n(values.data<std::int32_t>(), values.size(), -1);
    auto* const to = static_cast<std::uint32_t*>(values.address());
    for (std::int64_t b = 0; b < count; ++b) {
      const std::size_t first = column.starts[pieces[b].example] + pieces[b].first;
      for (std::int64_t t = 0; t < length[b]; ++t) {
        std::memcpy(to + (t * count + b) * width, &column.elements[(first + t) * width], width * 4);
      }
    }
    batch.set(column.name, {values, ragged ? lengths : Tensor()});
  }
  return batch;
}

}  // namespace trainer
