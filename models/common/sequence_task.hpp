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

  std::vector<InputColumn> inputs() const override { return encoder.columns(); }

 protected:
  /// Reads a file with the columns of training, once those are known, and logs its warnings.
  SequenceData read_file(const Source& source, std::string_view task, Labels labels) const;
  /// The file or the samples, with the model's ids for categories.
  SequenceData read_encoded(const Source& source, Labels labels, std::string_view task = {}) const;
  /// Learns the encoder unless it was restored, and gives the data its ids.
  void encode_training_file(SequenceData& data, std::span<const RowRange> training, const std::string& file);
  /// The number of epochs that makes about that many updates: small files need many, and large ones few.
  int epochs_for(double updates, std::size_t examples, int batch, int least, int most) const;
  int input_width() const;

  InputEncoder encoder;

 private:
  SequenceData data_of(std::span<const Sample> samples) const;
};

/// The keys that name a sequence in predictions: its id columns, or else its number from 1.
std::vector<Predictions::Name> id_names(const SequenceData& data);
std::vector<Json> id_cells(const SequenceData& data, std::size_t sequence);
/// The key that names a step: its time, or else its number from 1. The step lies `ahead` steps after the row.
Predictions::Name step_name(const SequenceData& data);
Json step_cell(const SequenceData& data, std::size_t sequence, std::size_t row, int ahead = 0);

}  // namespace trainer::internal
