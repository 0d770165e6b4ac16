#include <algorithm>

#include <trainer/detail/messages.hpp>
#include <trainer/streaming.hpp>
#include <trainer/tasks.hpp>

#include "common/features.hpp"
#include "common/task.hpp"

namespace trainer {

using detail::Features;

struct TrainedStream::State {
  State(std::shared_ptr<const internal::Task> streamed, const StreamingModel& model)
      : task(std::move(streamed)),
        preprocessing(task->preprocessing()),
        encoder(preprocessing),
        predictor(model),
        features(model.input()),
        scores(model.output()) {}

  void encode(std::span<const double> row) {
    encoder.advance(row);
    auto next = features.begin();
    for (const Features kind : preprocessing.fields[0].features) {
      if (kind != Features::categories) {
        next = std::ranges::copy(encoder[kind], next).out;
        continue;
      }
      auto id = encoder[kind].begin();
      for (const int count : preprocessing.categories) {
        for (int i = 0; i < count; ++i) *next++ = static_cast<float>(i) == *id ? 1 : 0;
        id += count > 0 ? 1 : 0;
      }
    }
  }

  std::shared_ptr<const internal::Task> task;
  detail::Preprocessing preprocessing;
  internal::RowEncoder encoder;
  StreamingPredictor predictor;
  std::vector<float> features, scores;
  bool at_start = true;
};

TrainedStream::TrainedStream(const TrainedModel& model) {
  const detail::Preprocessing stated = model.task_->preprocessing();
  require(stated.windows.window == 0 && (stated.fields.empty() || !model.outputs().empty()),
          "a model for --task ", model.info().task,
          " answers only for a whole window or recording; use TrainedModel::predict");
  state_ = std::make_unique<State>(model.task_, StreamingModel(model.model()));
}

TrainedStream::TrainedStream(TrainedStream&&) noexcept = default;
TrainedStream& TrainedStream::operator=(TrainedStream&&) noexcept = default;
TrainedStream::~TrainedStream() = default;

void TrainedStream::run(std::span<const double> rows, std::span<double> outputs) {
  State& state = *state_;
  const detail::Preprocessing& stated = state.preprocessing;
  const std::size_t columns = stated.columns.width(), width = state.scores.size();
  require(!stated.fields.empty(), "the model takes text, not numbers");
  require(rows.size() % columns == 0 && outputs.size() == rows.size() / columns * width, "each step takes ",
          columns, " values and gives ", width, ", so ", rows.size(), " values and room for ", outputs.size(),
          " don't agree");
  internal::check_rows(rows, stated.categories);
  for (std::size_t step = 0; step < rows.size() / columns; ++step) {
    state.encode(rows.subspan(step * columns, columns));
    state.predictor.run(state.features, state.scores);
    const bool classifies = stated.targets.width() == 0;
    if (classifies) internal::softmax(state.scores);
    for (std::size_t i = 0; i < width; ++i)
      outputs[step * width + i] =
          classifies ? state.scores[i] : internal::original(stated.targets, i, state.scores[i]);
  }
}

std::string TrainedStream::run(std::string_view text) {
  State& state = *state_;
  const std::vector<std::int32_t> ids = state.task->ids_of(text, state.at_start);
  for (const std::int32_t& id : ids) state.predictor.run(std::span(&id, 1), state.scores);
  state.at_start = false;
  return state.task->label_of(state.scores);
}

void TrainedStream::reset() {
  state_->encoder.restart();
  state_->predictor.reset();
  state_->at_start = true;
}

}  // namespace trainer
