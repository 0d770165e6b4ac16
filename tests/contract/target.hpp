#pragma once

#include <functional>
#include <string>
#include <vector>

#include "contract/runner.hpp"

namespace contract {

/// The relative error that the contract allows.
double tolerance(trainer::Precision precision);

/// One device, engine and precision under test. It goes on past a failure and prints one line for each, so
/// that a single run on a GPU tells all that is wrong.
class Target {
 public:
  explicit Target(trainer::Context context);

  const trainer::Context& context() const { return context_; }
  trainer::Precision precision() const { return context_.options().precision; }

  /// Compares each case with the reference, and its replays with each other.
  void check(const std::vector<Case>& cases);
  /// Runs `work`, which must call the expect functions. An exception is a failure too, unless it is a refusal
  /// of a stack that this engine needn't take.
  void attempt(const std::string& name, const reference::StackShape& stack,
               const std::function<void()>& work);
  /// Within the tolerance of this precision.
  void expect_near(const Tensors& found, const Arrays& expected);
  void expect_within(const std::string& name, const Array& found, const Array& expected, double tolerance);
  void expect_same_bits(const Tensors& first, const Tensors& second, const std::string& what);
  void expect(bool holds, const std::string& what);

  /// What each engine has to accept on this card and at this precision.
  bool must_take(const reference::StackShape& stack) const;
  /// Whether some attempt passed and none failed.
  bool passed() const { return passed_ > 0 && failed_ == 0; }
  /// Prints a summary, and asserts passed().
  void conclude() const;

 private:
  void check_one(const Case& test_case);

  trainer::Context context_;
  std::string name_;
  std::string faults_;   ///< Of the attempt under way.
  int comparisons_ = 0;  ///< Likewise.
  int passed_ = 0;
  int failed_ = 0;
  int refused_ = 0;
  double worst_ = 0;  ///< The largest error, as a share of its tolerance.
  bool device_lost_ = false;
};

using Suite = std::function<void(Target&)>;

void on_cpu(const Suite& suite);
/// At each precision, except where the engine may refuse `smallest`, the suite's easiest stack, and does.
/// Skips if none is left, or without a GPU.
void on_gpu(trainer::Engine engine, const Suite& suite, bool caching = true,
            const reference::StackShape& smallest = {});

}  // namespace contract
