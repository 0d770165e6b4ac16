#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <trainer/breakdown.hpp>

namespace trainer::internal {

class Predictions;

/// How many items of a kind there are, how many were guessed, and how many of those rightly.
struct Matches {
  std::int64_t truths = 0, guesses = 0, right = 0;

  double precision() const { return guesses > 0 ? 1.0 * right / guesses : 0; }
  double recall() const { return truths > 0 ? 1.0 * right / truths : 0; }
  double f1() const { return right > 0 ? 2.0 * right / (truths + guesses) : 0; }
};

/// How often each label was taken for each other.
class Confusion {
 public:
  explicit Confusion(std::vector<std::string> labels = {});

  /// A `truth` of -1 stands for a label that training never saw, which is always wrong.
  void add(int truth, int guess);
  double accuracy() const;
  /// The mean F1 of the labels that occur or are guessed.
  double macro_f1() const;
  /// The share of the truths that are this label.
  double share(int label) const { return static_cast<double>(counts_.at(label).truths) / all_.truths; }
  /// Precision, recall, F1 and count of each label that occurs or is guessed.
  Breakdown by_class() const;

  const std::vector<std::string>& labels() const { return labels_; }
  /// Only the first `shown` labels have cells, since a matrix for all might not fit in memory.
  static constexpr int shown = 40;
  std::int64_t cell(int truth, int guess) const { return cells_[truth * shown + guess]; }

 private:
  std::vector<std::string> labels_;
  std::vector<Matches> counts_;
  std::vector<std::int64_t> cells_;
  Matches all_;
};

/// Lines over one axis. NaN leaves a gap.
struct Plot {
  struct Line {
    std::string name;
    std::vector<double> y;  ///< One for each x.
  };

  std::string title;
  std::string x_title;
  std::vector<double> x;
  std::vector<Line> lines;
  std::vector<std::string> x_labels;  ///< Such as dates, one for each x; empty to show the numbers.
  struct Band {
    std::string name;
    std::vector<double> low, high;  ///< One for each x, or none.
  } band{};
  double kept = 0;  ///< Marks the epoch that was kept; 0 for none.
};

/// What a task adds to report.html. Keep a plot to some hundred points.
struct Figures {
  Confusion confusion;  ///< Left out if it has no labels.
  std::vector<Plot> plots;
  std::vector<Breakdown> breakdowns;
  Predictions* backtest = nullptr;  ///< If set, it takes each forecast.

  void show(Confusion counted);
};

}  // namespace trainer::internal
