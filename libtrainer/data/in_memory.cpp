#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <numeric>
#include <typeinfo>
#include <utility>

#include <trainer/dataset.hpp>
#include <trainer/detail/messages.hpp>

namespace trainer {

/// Rows never change once written, so copies of a data set and its deferred batches all share them. The room
/// behind them goes to whichever copy claims it first.
struct InMemoryDataset::Storage {
  Tensor rows;
  std::atomic<std::int64_t> claimed = 0;

  /// A storage that starts with the first `used` rows of `old`, which may be null, followed by `added`.
  static std::shared_ptr<Storage> append(std::shared_ptr<Storage> old, std::int64_t used,
                                         const Tensor& added) {
    const std::int64_t needed = used + added.shape()[0];
    std::int64_t expected = used;
    if (!old || needed > old->rows.shape()[0] || !old->claimed.compare_exchange_strong(expected, needed)) {
      auto grown = std::make_shared<Storage>();
      grown->rows = Tensor({std::max(needed, 2 * used), added.shape()[1]}, added.dtype());
      grown->claimed = needed;
      if (old) std::memcpy(grown->rows.address(), old->rows.address(), old->rows.slice(0, used).bytes());
      old = std::move(grown);
    }
    if (needed > used) std::memcpy(old->rows.slice(used, 1).address(), added.address(), added.bytes());
    return old;
  }
};

void InMemoryDataset::add(const Tensor& input, const Tensor& target) {
  std::vector<Field> fields{{"input", input}};
  if (target) fields.emplace_back("target", target);
  add_fields(fields);
}

void InMemoryDataset::add(const Tensor& input, std::int32_t label) { add(input, Tensor::view(&label, {1})); }

void InMemoryDataset::check_example(const std::vector<Field>& fields) const {
  require(!fields.empty() && (columns_.empty() || fields.size() == columns_.size()), "example ", size(),
          " has ", fields.size(), " fields; each needs as many as the first, and at least one");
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
    if (name != first.name || tensor.dtype() != first.table.dtype() ||
        shape.with(0, 0) != first.shape.with(0, 0)) {
      throw InvalidArgument(concat(field(), ", may differ from the first example's (\"", first.name, "\", ",
                                   first.shape.to_string(),
                                   ") only in its steps, not in name, type or width"));
    }
  }
}

void InMemoryDataset::add_fields(const std::vector<Field>& fields) {
  check_example(fields);

  // All that can run out of memory comes first, and changes nothing that shows.
  const std::size_t example = size();
  std::vector<Column> grown;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto& [name, tensor] = fields[i];
    const std::int64_t used = example > 0 ? columns_[i].table.rows() : 0;
    const auto storage = Storage::append(example > 0 ? columns_[i].storage : nullptr, used, tensor);
    grown.push_back(
        {name, tensor.shape(), storage, RowTable(storage->rows.slice(0, used + tensor.shape()[0]))});
    std::vector<std::size_t>& starts = (example > 0 ? columns_[i] : grown.back()).starts;
    if (starts.capacity() < example + 2) starts.reserve(2 * (example + 1));
    if (example == 0) starts.push_back(0);
  }

  if (example == 0) columns_.swap(grown);
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    if (example > 0) {
      column.storage = grown[i].storage;
      column.table = grown[i].table;
    }
    column.starts.push_back(column.table.rows());
    if (column.steps(example) > column.steps(column.longest)) column.longest = example;
  }
}

std::size_t InMemoryDataset::size() const { return columns_.empty() ? 0 : columns_[0].starts.size() - 1; }

int InMemoryDataset::steps(std::size_t example) const {
  require(example < size(), "there is no example ", example, " among ", size());
  return columns_[0].steps(example);
}

Batch InMemoryDataset::gather(std::span<const std::size_t> examples, Random* /*noise*/) {
  return materialize(deferred_gather(examples));
}

Batch InMemoryDataset::deferred_gather(std::span<const std::size_t> examples) const {
  std::vector<Piece> pieces(examples.size(), {0, 0, std::numeric_limits<int>::max()});
  for (std::size_t i = 0; i < examples.size(); ++i) pieces[i].example = examples[i];
  return deferred_cut(pieces);
}

// A subclass may have overridden gather() or largest(), which must then be called.
Batch InMemoryDataset::deferred_batch(std::size_t index) {
  return typeid(*this) == typeid(InMemoryDataset) ? deferred_gather(examples_of(index)) : batch(index);
}

Batch InMemoryDataset::deferred_largest() {
  if (typeid(*this) != typeid(InMemoryDataset) || order_.empty()) return largest();
  std::vector<std::size_t> first(examples_of(0).size());
  std::iota(first.begin(), first.end(), std::size_t{0});
  first.back() = std::max(first.back(), columns_[0].longest);
  return with_longest_fields(deferred_gather(first),
                             [&](const auto& examples) { return deferred_gather(examples); });
}

Batch InMemoryDataset::largest() {
  return with_longest_fields(Examples::largest(),
                             [&](const auto& examples) { return gather(examples, nullptr); });
}

// Each field may be longest in another example, as transcripts and their recordings are.
template <class Make>
Batch InMemoryDataset::with_longest_fields(Batch largest, const Make& make) const {
  for (const Column& column : columns_) {
    const Sequences* field = largest.find(column.name);
    if (field == nullptr || field->steps() >= column.steps(column.longest)) continue;
    std::vector<std::size_t> examples(largest.size());
    std::iota(examples.begin(), examples.end(), std::size_t{0});
    examples.back() = column.longest;
    largest.set(column.name, make(examples)[column.name]);
  }
  return largest;
}

Batch InMemoryDataset::cut(std::span<const Piece> pieces) const { return materialize(deferred_cut(pieces)); }

Batch InMemoryDataset::deferred_cut(std::span<const Piece> pieces) const {
  require(!pieces.empty(), "a batch needs at least one example");
  const auto wrong = std::ranges::find_if(pieces, [examples = size()](const Piece& piece) {
    return piece.example >= examples || piece.first < 0 || piece.count < 0;
  });
  if (wrong != pieces.end())
    throw InvalidArgument(concat("there is no step ", wrong->first, " of example ", wrong->example));
  Batch batch;
  for (const Column& column : columns_) {
    Gather gather{.sources = {{column.table}}};
    gather.spans.resize(pieces.size());
    int shortest = std::numeric_limits<int>::max(), longest = 1;
    for (RowSpan* span = gather.spans.data(); const auto& [example, first, count] : pieces) {
      const int length = std::clamp(column.steps(example) - first, 0, count);
      *span++ = {static_cast<std::int64_t>(column.starts[example]) + first, length};
      shortest = std::min(shortest, length);
      longest = std::max(longest, length);
    }
    gather.steps = longest;
    Tensor lengths;
    if (shortest < longest) {
      lengths = Tensor({std::ssize(pieces)}, DType::int32);
      std::ranges::transform(gather.spans, lengths.data<std::int32_t>(), &RowSpan::count);
    }
    Tensor values = defer(std::move(gather));
    // Ids of one letter each keep the axis that they were given.
    if (column.shape.rank() == values.shape().rank())
      values = values.reshaped({values.shape()[0], values.shape()[1], 1});
    batch.set(column.name, {values, lengths});
  }
  return batch;
}

}  // namespace trainer
