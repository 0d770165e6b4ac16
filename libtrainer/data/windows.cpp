#include <algorithm>
#include <numeric>

#include <trainer/dataset.hpp>
#include <trainer/detail/concat.hpp>

namespace trainer {

using detail::concat;
using Piece = InMemoryDataset::Piece;

WindowedDataset::WindowedDataset(std::shared_ptr<const InMemoryDataset> examples, int steps)
    : examples_(std::move(examples)), steps_(steps) {
  if (!examples_) throw InvalidArgument("WindowedDataset needs examples, not a null pointer");
  if (steps < 1) throw InvalidArgument(concat("a window needs at least 1 step, not ", steps));
}

std::size_t WindowedDataset::start(const Epoch& epoch) {
  if (epoch.batch_size < 1) {
    throw InvalidArgument(concat("the batch size must be at least 1, not ", epoch.batch_size));
  }
  for (const InMemoryDataset::Column& column : examples_->columns_) {
    for (std::size_t example = 0; example < examples_->size(); ++example) {
      const auto own = static_cast<int>(column.starts[example + 1] - column.starts[example]);
      const int first = examples_->steps(example);
      if (own == first || std::max(own, first) <= steps_) continue;
      throw InvalidArgument(concat("the field \"", column.name, "\" of example ", example, " has ", own,
                                   " steps and the first field ", first,
                                   ", so they can't be cut into windows alike; give it a value for each "
                                   "step, with the label -1 or NaN where there is none"));
    }
  }
  std::vector<std::size_t> order = Random(epoch.seed).permutation(examples_->size());
  if (!epoch.training) std::iota(order.begin(), order.end(), std::size_t{0});

  places_.assign(std::min<std::size_t>(epoch.batch_size, order.size()), {});
  std::vector<std::size_t> ends(places_.size());
  std::size_t batches = 0;
  for (const std::size_t example : order) {
    const auto first_free = std::min_element(ends.begin(), ends.end());
    places_[first_free - ends.begin()].push_back({*first_free, example});
    *first_free += (static_cast<std::size_t>(examples_->steps(example)) + steps_ - 1) / steps_;
    batches = std::max(batches, *first_free);
  }
  return batches;
}

std::vector<Piece> WindowedDataset::pieces(std::size_t index) const {
  std::vector<Piece> pieces(places_.size());
  for (std::size_t place = 0; place < places_.size(); ++place) {
    const std::vector<Turn>& turns = places_[place];
    const auto next = std::partition_point(turns.begin(), turns.end(),
                                           [&](const Turn& turn) { return turn.first_batch <= index; });
    if (next == turns.begin()) continue;
    const Turn& turn = *(next - 1);
    const auto all = static_cast<std::size_t>(examples_->steps(turn.example));
    const std::size_t first = std::min(all, (index - turn.first_batch) * steps_);
    pieces[place] = {turn.example, static_cast<int>(first), std::min(steps_, static_cast<int>(all - first))};
  }
  return pieces;
}

Batch WindowedDataset::batch(std::size_t index) { return assemble(pieces(index)); }

Batch WindowedDataset::largest() {
  std::vector<Piece> first = pieces(0);
  for (std::size_t example = 0; example < examples_->size() && !first.empty(); ++example) {
    const int count = std::min(steps_, examples_->steps(example));
    if (count > first[0].count) first[0] = {example, 0, count};
  }
  return assemble(first);
}

Batch WindowedDataset::assemble(std::span<const Piece> pieces) const {
  if (pieces.empty()) throw InvalidArgument("the data set is empty, or start() was not called");
  Tensor restart({static_cast<std::int64_t>(pieces.size())}, DType::int32);
  std::transform(pieces.begin(), pieces.end(), restart.data<std::int32_t>(),
                 [](const Piece& piece) { return piece.first == 0 ? 1 : 0; });
  Batch batch = examples_->cut(pieces);
  batch.set("restart", {restart});
  return batch;
}

}  // namespace trainer
