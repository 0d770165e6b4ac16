#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <trainer/data_options.hpp>

namespace trainer {

/// The model of a ready task and how it is trained. What is left `unset` or empty takes the task's default.
struct Settings {
  static constexpr int unset = -1;

  std::string model{};  ///< "lstm", "bilstm", "gru" or "bigru".
  int layers = unset;
  int hidden = unset;
  int embedding = unset;   ///< The width of a word's or character's vector.
  int spelling = unset;    ///< The width of the BiLSTM over each word's letters; 0 for none.
  int projection = unset;  ///< The width of an LSTM's output; 0 for no projection.
  double dropout = unset;
  std::string dropout_mask{};  ///< Drawn anew for each "step", or once for a "sequence".
  double weight_dropout = unset;
  double word_dropout = unset;               ///< A word seen n times is hidden with probability w / (w + n).
  std::string init{};                        ///< "uniform" or "orthogonal".
  std::filesystem::path vectors{};           ///< Word vectors to start from, in GloVe or word2vec text form.
  std::vector<std::string> class_weights{};  ///< "balanced", or "LABEL=WEIGHT" for each that is not to be 1.

  int epochs = unset;
  int batch = unset;
  double rate = unset;
  std::string optimizer{};  ///< "adam", "adamw" or "sgd".
  double weight_decay = unset;
  std::string schedule{};  ///< "constant", "cosine" or "plateau".
  double warmup = unset;   ///< The epochs, whole or not, over which the rate rises from 0.
  double clip = unset;     ///< The largest norm of the gradient; 0 for no clipping.
  int patience = 0;        ///< Stops after this many epochs without improvement; 0 never stops early.
  std::uint64_t seed = 0;

  bool crf = false;  ///< Tagging: a conditional random field picks each sentence's tags together.
  int beam = unset;  ///< CTC: the prefixes that decoding keeps; 1 takes each step's best class.

  /// A class or target for a whole sequence: convolutions before the recurrent layers, each halving the
  /// steps.
  int convolutions = unset;
  std::string loss{};               ///< To forecast or regress: "mse", "mae" or "huber".
  std::vector<double> quantiles{};  ///< To forecast: levels between 0 and 1. The median is always among them.
};

/// From files to a run folder.
struct TrainJob {
  std::filesystem::path data{};   ///< Empty for built-in generated data: tagging, or CTC if that is the task.
  std::filesystem::path valid{};  ///< Empty to split it off `data`.
  std::filesystem::path test{};
  std::filesystem::path out{};  ///< The run folder; empty for a new one under runs/.
  bool resume = false;
  /// A model file or run folder whose vocabularies and weights to start from, or a PyTorch state_dict.
  std::filesystem::path from{};
  std::string from_prefix{};  ///< What the state_dict's keys start with, as "encoder.".
  DataOptions reading{};
  Settings settings{};
  double checkpoint_seconds = 30;
  /// Then trains anew on all of `data`, for as many epochs as did best, and saves that model.
  bool refit = false;
  bool backtest = false;  ///< Writes the forecasts that were scored last into the run folder's backtest.csv.
};

struct GenerateOptions {
  std::string prompt{};
  int length = 500;        ///< In characters, after the prompt.
  double temperature = 1;  ///< 0 always takes the likeliest character.
  std::uint64_t seed = 0;
};

}  // namespace trainer
