#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>

#include "common/sequence_task.hpp"

namespace trainer::internal {

/// What classify and regress share: from its inputs alone, an answer for each step of a sequence or for the
/// whole of it.
class SupervisedTask : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  bool needs_second_format() const override { return settings().convolutions > 0; }
  bool warms_up() const override { return burn_in > 0; }

 protected:
  static constexpr std::size_t uncut = std::numeric_limits<int>::max() / 2;

  /// Whole sequences, but by time where a few sequences have an answer for each step.
  TimeSplit split_rows(const SequenceData& data, const TrainJob& job) const;
  /// Whether a validation part of so many whole sequences can tell the best epoch.
  bool picks_epoch(const TrainJob& job, std::size_t sequences) const;
  /// Adds as many convolutions as bring a long sequence down to about 64 steps, and the defaults that suit
  /// them.
  Settings with_convolutions(Settings defaults, std::span<const RowRange> training) const;
  /// All layers from features of that width on.
  void add_layers(Model& model, int width, int outputs);

  /// Settles `window` and `burn_in`.
  void choose_steps(const DataOptions& options, std::span<const RowRange> training);
  void check_steps() const;
  /// The default epochs, for answers for each step or for regression.
  int chunk_epochs(std::span<const RowRange> training) const;
  /// Training cuts long sequences to this length, so that every place in the batch has work.
  std::size_t training_length(std::span<const RowRange> training) const;
  /// These rows in stretches of at most `length`. Each also reads the rows around it that warm the model up;
  /// at a sequence's start there are none, so its first `unscored` rows do that.
  std::vector<Stretch> cut(const SequenceData& data, std::span<const RowRange> rows, std::size_t length,
                           std::size_t unscored) const;
  std::shared_ptr<Chunks> chunks(FeatureTables tables, std::optional<RowTable> targets,
                                 std::vector<Stretch> stretches) const;

  /// A look that shows `visit` each row of targets that counts, and the model's output for it.
  static Look by_row(const Chunks& all,
                     const std::function<void(std::size_t, std::span<const float>)>& visit);
  /// Predicts in the file's order. `answer` turns an output into values, and returns its label.
  using Answer = std::function<std::string_view(std::span<float> output, std::span<double> values)>;
  void predict_rows(const Model& model, const SequenceData& data, Predictions::Header header,
                    const Answer& answer, Predictions& out) const;

  bool per_step = false;
  int window = 0;
  int burn_in = 0;

 private:
  bool carries_state() const { return per_step && !bidirectional(); }
};

std::size_t sequence_of(const SequenceData& data, std::size_t row);

}  // namespace trainer::internal
