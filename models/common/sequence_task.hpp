#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "common/sequence_sets.hpp"
#include "common/splits.hpp"
#include "common/task.hpp"

namespace trainer::internal {

/// What the tasks on SequenceData share: classify, forecast, regress and ctc.
class SequenceTask : public Task {
 public:
  using Task::Task;

 protected:
  /// Reads a file with the columns of training, once those are known, and logs its warnings.
  SequenceData read_file(const std::string& file, DataOptions options, std::string_view task,
                         Labels labels) const;
  /// read_file(), then the encoder.
  SequenceData read_encoded(const std::string& file, const DataOptions& options, Labels labels) const;
  /// Learns the encoder unless it was restored, and applies it.
  void encode_training_file(SequenceData& data, std::span<const RowRange> training, const std::string& file);
  /// The number of epochs that makes about that many updates: small files need many, and large ones few.
  int epochs_for(double updates, std::size_t examples, int batch, int least, int most) const;

  /// A look that shows `visit` each row of targets that counts, and the model's answer for it.
  static Look by_row(const Chunks& chunks,
                     const std::function<void(std::size_t, std::span<const float>)>& visit);
  int input_width() const { return preprocessing().width(preprocessing().fields.at(0)); }

  InputEncoder encoder;
};

/// The sequence's id, or else its number from 1.
Json name_of(const SequenceData& data, std::size_t sequence);
/// The time as predictions show it: text for a date, a number otherwise.
Json time_cell(const Timeline& timeline, double time);

}  // namespace trainer::internal
