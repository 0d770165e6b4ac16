#pragma once

#include <functional>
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
  /// A file's classes or targets, which its parts share.
  struct Answers {
    const char* kind;  ///< For messages, as "class".
    RowTable table;
    std::function<bool(RowRange rows)> any_in;
    std::function<Metrics(Trainer& trainer, Chunks& all, Figures* figures)> score;
  };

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
  /// The parts of a training file, and another file as one part.
  Parts chunked_parts(const SequenceData& data, const Answers& answers, const TimeSplit& rows,
                      const std::string& file) const;
  Part chunked_file(const SequenceData& data, const Answers& answers, const std::string& file) const;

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
  /// These rows in stretches of at most `length`. Each also reads the rows around it that warm the model up;
  /// at a sequence's start there are none, so its first `unscored` rows do that.
  std::vector<Stretch> cut(const SequenceData& data, std::span<const RowRange> rows, std::size_t length,
                           std::size_t unscored) const;
  /// If there is nothing to score, it gives no part, or throws for one that has a `name`.
  Part chunked(const SequenceData& data, const FeatureTables& tables, const Answers& answers,
               std::span<const RowRange> rows, std::size_t length, const std::string& name = {}) const;
  /// The steps of a chunk, if the state is carried from one to the next.
  std::optional<int> carried_steps() const {
    return per_step && !bidirectional() ? std::optional(window) : std::nullopt;
  }
};

std::size_t sequence_of(const SequenceData& data, std::size_t row);

}  // namespace trainer::internal
