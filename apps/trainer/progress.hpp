#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include <trainer/fit.hpp>

#include "console.hpp"

namespace cli {

inline std::string duration(double seconds) {
  const long whole = std::lround(seconds);
  if (whole < 100) return concat(whole, "s");
  return whole < 6000 ? concat((whole + 30) / 60, "m") : fixed(seconds / 3600, 1) + "h";
}

/// Shows how training goes: a live bar on a terminal, and otherwise a line after each tenth of the run.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(std::string metric) : metric_(std::move(metric)) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { show_live_line({}); }

  void show(const trainer::FitStatus& status, bool ends_epoch) {
    const long long epoch = status.epoch;
    const bool tenth =
        ends_epoch && (epoch == 1 || 10 * epoch / status.epochs > 10 * (epoch - 1) / status.epochs);
    const double pause = has_live_line() ? 0.1 : 60;
    if (last_shown_ < 0) last_shown_ = has_live_line() ? 0 : status.seconds;
    if (!tenth && status.seconds - last_shown_ < pause) return;
    last_shown_ = status.seconds;

    const std::string line = describe(status);
    if (tenth || !has_live_line()) tell(line);
    if (!has_live_line()) return;
    // The bar takes the room that the figures leave, in steps, so that it doesn't jitter with their widths.
    const int room = static_cast<int>(live_line_width()) - static_cast<int>(line.size()) - 3;
    const int width = std::clamp(room / 5 * 5, 0, 20);
    const double done = (epoch - 1 + static_cast<double>(status.batch) / status.batches) / status.epochs;
    const auto filled = static_cast<int>(done * width);
    show_live_line(width == 0
                       ? line
                       : concat(line, " [", std::string(filled, '#'), std::string(width - filled, '.'), ']'));
  }

 private:
  std::string describe(const trainer::FitStatus& status) const {
    std::string text =
        concat("epoch ", status.epoch, '/', status.epochs, "  train loss ", fixed(status.train["loss"], 4));
    if (const double* metric = status.valid.find(metric_))
      text += concat("  valid ", metric_, ' ', fixed(*metric, 4));
    return concat(
        text, "  ", fixed(status.sequences_per_second, 0), " seq/s  ",
        trainer::detail::format_bytes(status.memory.device_used.value_or(status.memory.host_resident)), "  ",
        duration(status.seconds_left), " left");
  }

  std::string metric_;
  double last_shown_ = -1;
};

}  // namespace cli
