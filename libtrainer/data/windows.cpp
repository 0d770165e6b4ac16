#include <algorithm>
#include <numeric>
#include <utility>

#include <trainer/dataset.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/detail/window_schedule.hpp>

namespace trainer {

using detail::WindowSchedule;
using Piece = InMemoryDataset::Piece;

WindowSchedule::WindowSchedule(std::vector<int> lengths, int steps)
    : lengths_(std::move(lengths)), steps_(steps) {
  require(steps >= 1, "a window needs at least 1 step, not ", steps);
}

std::size_t WindowSchedule::start(const Epoch& epoch) {
  require(epoch.batch_size >= 1, "the batch size must be at least 1, not ", epoch.batch_size);
  std::vector<std::size_t> order = Random(epoch.seed).permutation(lengths_.size());
  if (!epoch.training) std::iota(order.begin(), order.end(), std::size_t{0});

  std::vector<std::vector<Turn>> places(std::min<std::size_t>(epoch.batch_size, order.size()));
  std::vector<std::size_t> ends(places.size());
  std::size_t batches = 0;
  for (const std::size_t example : order) {
    const auto first_free = std::min_element(ends.begin(), ends.end());
    places[first_free - ends.begin()].push_back({*first_free, example});
    *first_free += (static_cast<std::size_t>(lengths_[example]) + steps_ - 1) / steps_;
    batches = std::max(batches, *first_free);
  }
  places_ = std::move(places);
  return batches;
}

std::vector<Piece> WindowSchedule::pieces(std::size_t index) const {
  std::vector<Piece> pieces(places_.size());
  for (std::size_t place = 0; place < places_.size(); ++place) {
    const std::vector<Turn>& turns = places_[place];
    const auto next = std::partition_point(turns.begin(), turns.end(),
                                           [&](const Turn& turn) { return turn.first_batch <= index; });
    if (next == turns.begin()) continue;
    const Turn& turn = *(next - 1);
    const auto all = static_cast<std::size_t>(lengths_[turn.example]);
    const std::size_t first = std::min(all, (index - turn.first_batch) * steps_);
    pieces[place] = {turn.example, static_cast<int>(first), std::min(steps_, static_cast<int>(all - first))};
  }
  return pieces;
}

std::vector<Piece> WindowSchedule::largest() const {
  std::vector<Piece> first = pieces(0);
  for (std::size_t example = 0; example < lengths_.size() && !first.empty(); ++example) {
    const int count = std::min(steps_, lengths_[example]);
    if (count > first[0].count) first[0] = {example, 0, count};
  }
  return first;
}

Sequences WindowSchedule::restart_field(std::span<const Piece> pieces) {
  Tensor restart({std::ssize(pieces)}, DType::int32);
  std::transform(pieces.begin(), pieces.end(), restart.data<std::int32_t>(),
                 [](const Piece& piece) { return piece.first == 0 ? 1 : 0; });
  return {restart};
}

WindowedDataset::WindowedDataset(std::shared_ptr<const InMemoryDataset> examples, int steps)
    : examples_(std::move(examples)),
      steps_(steps),
      schedule_(std::make_shared<WindowSchedule>(std::vector<int>(), steps)) {
  require(examples_, "WindowedDataset needs examples, not a null pointer");
}

std::size_t WindowedDataset::start(const Epoch& epoch) {
  std::vector<int> lengths(examples_->size());
  for (std::size_t example = 0; example < lengths.size(); ++example) {
    const int first = lengths[example] = examples_->steps(example);
    for (const InMemoryDataset::Column& column : examples_->columns_) {
      const int own = column.steps(example);
      if (own == first || std::max(own, first) <= steps_) continue;
      throw InvalidArgument(concat("the field \"", column.name, "\" of example ", example, " has ", own,
                                   " steps and the first field ", first,
                                   ", so they can't be cut into windows alike; give it a value for each "
                                   "step, with the label -1 or NaN where there is none"));
    }
  }
  auto schedule = std::make_shared<WindowSchedule>(std::move(lengths), steps_);
  const std::size_t batches = schedule->start(epoch);
  schedule_ = std::move(schedule);
  return batches;
}

std::vector<Piece> WindowedDataset::pieces(std::size_t index) const { return schedule_->pieces(index); }
Batch WindowedDataset::batch(std::size_t index) { return materialize(deferred_batch(index)); }
Batch WindowedDataset::largest() { return materialize(deferred_largest()); }
Batch WindowedDataset::deferred_batch(std::size_t index) { return assemble(pieces(index)); }
Batch WindowedDataset::deferred_largest() { return assemble(schedule_->largest()); }

Batch WindowedDataset::assemble(std::span<const Piece> pieces) const {
  require(!pieces.empty(), "the data set is empty, or start() was not called");
  return examples_->deferred_cut(pieces).set("restart", WindowSchedule::restart_field(pieces));
}

}  // namespace trainer
