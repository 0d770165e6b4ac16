#pragma once

#include <string>
#include <utility>

#include <trainer/fit.hpp>

namespace cli {

/// Shows how training goes: a live bar on a terminal, and otherwise a line after each tenth of the run.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(std::string metric) : metric_(std::move(metric)) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  void show(const trainer::FitStatus& status, bool ends_epoch);

 private:
  std::string describe(const trainer::FitStatus& status) const;

  std::string metric_;
  double last_shown_ = -1;
};

}  // namespace cli
