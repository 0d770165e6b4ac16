#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/detail/json.hpp>
#include <trainer/detail/vectors.hpp>
#include <trainer/prediction.hpp>

namespace trainer::internal {

/// Where a task's predictions go. A row has keys that say what it is about, perhaps a label, and values.
class Predictions {
 public:
  struct Name {
    std::string text;
    bool is_users = false;  ///< From the user's file. If two names clash, ours is the one that changes.
  };
  struct Header {
    std::vector<Name> keys{};
    std::string label{};  ///< Empty if there is none.
    std::vector<Name> values{};
    bool probabilities = false;  ///< The values are those of the labels.
    bool label_last = false;
    bool tagged = false;  ///< Tab-separated, with no header and an empty line after each sequence.
  };

  virtual ~Predictions() = default;
  /// Once, before the first row.
  virtual void start(Header header) = 0;
  /// NaN is no value.
  virtual void row(std::size_t sequence, std::span<const detail::Json> keys, std::string_view label,
                   std::span<const double> values) = 0;
  virtual void end_sequence() {}
};

/// The user's names as the names of values.
std::vector<Predictions::Name> users_names(const std::vector<std::string>& names);

/// Writes predictions as CSV, as a column file or as JSON. Text stays text in each of them.
class PredictionWriter final : public Predictions {
 public:
  /// Of probabilities it writes the highest, and with `all_probabilities` each one too.
  PredictionWriter(std::function<void(std::string_view)> write, bool json, bool all_probabilities = false)
      : write_(std::move(write)), json_(json), all_probabilities_(all_probabilities) {}

  void start(Header header) override;
  void row(std::size_t sequence, std::span<const detail::Json> keys, std::string_view label,
           std::span<const double> values) override;
  void end_sequence() override;
  /// Lines are handed to `write` in blocks, and this hands over the last.
  void finish();

 private:
  std::string text_cell(std::string_view text) const;
  std::string number_cell(double value) const;
  void write_line(const std::vector<std::string>& cells);

  std::function<void(std::string_view)> write_;
  bool json_;
  bool all_probabilities_;
  Header header_;
  std::vector<std::string> columns_;  // as cells
  std::int64_t rows_ = 0;
  std::string pending_;
};

/// Keeps predictions for samples in memory.
struct PredictionList final : Predictions {
  explicit PredictionList(std::size_t samples) : all(samples) {}

  void start(Header header) override { labelled = !header.label.empty(); }
  void row(std::size_t sequence, std::span<const detail::Json> keys, std::string_view label,
           std::span<const double> values) override;

  std::vector<Prediction> all;
  bool labelled = false;
};

}  // namespace trainer::internal
