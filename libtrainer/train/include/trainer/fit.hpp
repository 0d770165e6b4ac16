#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/memory.hpp>
#include <trainer/metrics.hpp>
#include <trainer/model_file.hpp>
#include <trainer/schedule.hpp>

namespace trainer {

/// Where Trainer::fit stands.
struct FitStatus {
  int epoch = 0;  ///< From 1.
  int epochs = 0;
  std::size_t batch = 0;  ///< How many of this epoch's batches are done.
  std::size_t batches = 0;
  Metrics train;  ///< "loss" and, if any target was right, "accuracy", over this epoch's steps so far.
  Metrics valid;  ///< Of the last epoch that ended.
  int best_epoch = 0;
  double rate = 0;
  std::int64_t skipped = 0;  ///< Steps left out for a non-finite gradient.
  double seconds = 0;        ///< With those before a resume.
  double seconds_left = 0;
  double sequences_per_second = 0;
  MemoryUsage memory;
  /// The share of the last ended epoch's steps, from 0 to 1, that the device spent between two of them:
  /// waiting for a batch, or moving it into place. It is estimated from every eighth step.
  double data_wait = 0;
};

struct FitOptions {
  int epochs = 10;
  int batch_size = 32;
  Schedule schedule{};

  /// Scored after each epoch. The model ends with the weights that did best on it, or without it, the last.
  Dataset* validation = nullptr;
  /// Scores in place of the loss and accuracy on `validation`. Once `cancel` is set, it may give up and
  /// return no metrics; a resumed run then calls it anew.
  std::function<Metrics()> validate{};
  std::string monitor = "loss";  ///< The metric that says what is best; the loss breaks ties.
  /// Needed for any metric but "loss" and "accuracy".
  std::optional<bool> higher_is_better{};
  int patience = 0;  ///< Stops after this many epochs with nothing better; 0 never stops early.

  std::function<void(const FitStatus&)> on_progress{};  ///< A few times a second.
  std::function<void(const FitStatus&)> on_epoch{};
  /// Any thread, callback or signal handler may set it; fit then saves and returns before the next batch.
  const std::atomic<bool>* cancel = nullptr;

  /// If given, receives model.safetensors, checkpoint.safetensors and metrics.jsonl. Those of an earlier run
  /// are never overwritten unless it is resumed.
  std::filesystem::path folder{};
  /// Goes on from the folder's checkpoint, if there is one, to the same bits as an unbroken run. Another
  /// model, other data or other metadata are refused.
  bool resume = false;
  double checkpoint_seconds = 30;
  Metadata metadata{};  ///< For the model file.
  /// False ends with the last epoch's weights, though validation is still recorded and heeded for patience.
  bool keep_best = true;
};

struct FitResult {
  int epochs = 0;  ///< Those that ended.
  int best_epoch = 0;
  Metrics train;  ///< Of the last epoch's steps.
  Metrics valid;  ///< Of the best epoch.
  std::int64_t skipped = 0;
  bool cancelled = false;  ///< If so, the model holds its latest weights, and the model file the best.
  /// As memory_figures() names them, with growth since the end of the first tenth of the epochs.
  std::vector<std::pair<std::string, double>> memory;
  double data_wait = 0;  ///< Of the last epoch, as in FitStatus.
};

}  // namespace trainer
