#include <algorithm>
#include <charconv>
#include <cmath>

#include "common/sequence_task.hpp"

namespace trainer::internal {

SequenceData SequenceTask::read_file(const std::string& file, DataOptions options, std::string_view task,
                                     Labels labels) const {
  options.task = task;
  SequenceData data = read_sequences(file, encoder.options_for(std::move(options)), labels);
  warn(data.warnings);
  return data;
}

SequenceData SequenceTask::read_encoded(const std::string& file, const DataOptions& options,
                                        Labels labels) const {
  SequenceData data = read_file(file, options, "", labels);
  warn(encoder.adopt(data.inputs, file));
  return data;
}

void SequenceTask::encode_training_file(SequenceData& data, std::span<const RowRange> training,
                                        const std::string& file) {
  if (!restored()) encoder = InputEncoder(data, training);
  warn(encoder.adopt(data.inputs, file));
}

int SequenceTask::epochs_for(double updates, std::size_t examples, int batch, int least, int most) const {
  const double batches =
      std::ceil(static_cast<double>(examples) / (settings().batch > 0 ? settings().batch : batch));
  return static_cast<int>(std::clamp<double>(std::round(updates / batches), least, most));
}

Task::Look SequenceTask::by_row(const Chunks& chunks,
                                const std::function<void(std::size_t, std::span<const float>)>& visit) {
  return [&chunks, visit](const Output& output) {
    for (int step = 0; step < output.steps; ++step) {
      if (const auto row = chunks.target_row(output.example, output.first + step)) visit(*row, output[step]);
    }
  };
}

Json name_of(const SequenceData& data, std::size_t sequence) {
  return data.ids.empty() ? Json(sequence + 1) : Json(data.ids[static_cast<int>(sequence)]);
}

Json time_cell(const Timeline& timeline, double time) {
  const std::string text = timeline.to_string(time);
  if (timeline.dates) return text;
  std::from_chars(text.data(), text.data() + text.size(), time);
  return time == std::floor(time) && std::abs(time) < 1e15 ? Json(static_cast<std::int64_t>(time))
                                                           : Json(time);
}

}  // namespace trainer::internal
