#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "common/encoding.hpp"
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
  /// The parts, but for those that the job has files for.
  Parts with_files(Parts parts, const TrainJob& job);
  /// The number of epochs that makes about that many updates: small files need many, and large ones few.
  int epochs_for(double updates, std::size_t examples, int batch, int least, int most) const;

  InputEncoder encoder;
};

/// The sequences for training, validation and test: shuffled, with each class in the same shares, and with
/// equal sequences in one part. Those without a label are in none.
std::array<std::vector<std::size_t>, 3> split_sequences(const SequenceData& data, const TrainJob& job,
                                                        std::uint64_t seed);
/// For training, validation and test, the rows of each sequence: its earliest, the next and its latest.
std::array<std::vector<RowRange>, 3> split_by_time(const SequenceData& data, const TrainJob& job);

RowRange rows_of(const SequenceData& data, std::size_t sequence);
std::vector<RowRange> rows_of(const SequenceData& data, const std::vector<std::size_t>& sequences);
std::vector<std::size_t> all_sequences(const SequenceData& data);
/// The sequence's id, or else its number from 1.
Json name_of(const SequenceData& data, std::size_t sequence);
/// The time as predictions show it: text for a date, a number otherwise.
Json time_cell(const Timeline& timeline, double time);

/// Sums the errors of standardised predictions, beside those of the baseline. A missing truth is left out.
class Errors {
 public:
  void add(double truth, double guess, double naive_guess, double deviation);
  Metrics metrics(double loss) const;

 private:
  struct Sums {
    double standardised = 0;
    double squared = 0;
    double absolute = 0;
  };

  Sums model_, naive_;
  double count_ = 0;
};

}  // namespace trainer::internal
