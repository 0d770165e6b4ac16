#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// What a TrainedModel takes from memory, and what it gives back.
namespace trainer {

/// A column of the rows that a model takes.
struct InputColumn {
  std::string name;
  /// If not empty, a value is an index in here, or -1 for none of them.
  std::vector<std::string> categories;
};

/// One sequence, sentence or text. Set the members that the model's task takes.
struct Sample {
  /// [steps, TrainedModel::inputs()], in the units of the training file. NaN marks a missing value. A
  /// forecast starts after the last row that has a target; later rows hold the inputs known in advance.
  std::span<const double> values{};
  /// For a forecast that was trained with dates: each row's local time, in seconds since 1970.
  std::span<const double> times{};
  std::span<const std::string> words{};  ///< To tag.
  std::string_view text{};               ///< To classify, or for a language model to score.
};

/// The answer for a sample, in rows: one for each word, step or step ahead, or one for the whole.
struct Prediction {
  /// Each row's tag, class or transcript, or the likeliest next character. None where the answer is numbers.
  std::vector<std::string> labels;
  /// [rows, TrainedModel::outputs()]: targets in their own units, each class's probability, or a text's loss.
  std::vector<double> values;
};

}  // namespace trainer
