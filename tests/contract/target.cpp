#include "contract/target.hpp"

#include <algorithm>
#include <atomic>
#include <iostream>
#include <thread>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "support/contexts.hpp"

namespace contract {

using namespace trainer;

namespace {

double tolerance(Precision precision) {
  if (precision == Precision::bf16) return 2e-2;
  return precision == Precision::tf32 || precision == Precision::fp16 ? 2e-3 : 1e-5;
}

bool is_hopper(const std::string& description) {
  return description.find("H100") != std::string::npos || description.find("H20") != std::string::npos;
}

}  // namespace

Target::Target(Context context) : context_(std::move(context)), name_("cpu") {
  if (context_.location() == Location::device) {
    name_ = detail::concat(to_string(context_.options().engine), " ", to_string(precision()));
  }
}

void Target::check(const std::vector<Case>& cases) {
  // Spare cores work out the references ahead.
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> solvers;
  for (unsigned core = 1; core < std::min(std::thread::hardware_concurrency(), 16U); ++core) {
    solvers.emplace_back([&] {
      for (std::size_t n = next++; n < cases.size(); n = next++) cases[n].solution.wait();
    });
  }
  for (const Case& test_case : cases) attempt(test_case.name, test_case.stack, [&] { check_one(test_case); });
}

void Target::check_one(const Case& test_case) {
  Runner runner(context_, test_case);
  runner.model().engine();  // builds it, so that a refusal comes before any work
  const auto& [given, expected] = test_case.solution.get();
  if (!test_case.replayed) return expect_near(runner.run(given), expected);

  // The first run is direct and later ones are replays. Two sets of weights, values and lengths take turns,
  // so whatever a graph or an engine wrongly keeps from one run spoils the next.
  const Arrays other = disturbed(given);
  const Tensors direct = runner.run(other);
  const Tensors second = runner.run(given);
  expect_near(second, expected);
  expect_same_bits(direct, runner.run(other), "runs 1 and 3");
  expect_same_bits(second, runner.run(given), "runs 2 and 4");
}

bool Target::may_refuse(const reference::StackShape& stack) const {
  if (context_.location() == Location::host) return false;
  const bool fused = context_.options().engine == Engine::fused;
  const bool fp32 = precision() == Precision::fp32;
  if (fused && (stack.projection > 0 || stack.hidden > (fp32 || precision() == Precision::tf32 ? 64 : 1024)))
    return true;
  return !is_hopper(context_.description()) && !fp32 && (fused || precision() != Precision::fp16);
}

void Target::attempt(const std::string& name, const reference::StackShape& stack,
                     const std::function<void()>& work) {
  constexpr int max_printed = 30;
  if (device_lost_) return;
  faults_.clear();
  try {
    work();
  } catch (const std::exception& error) {
    if (dynamic_cast<const Unavailable*>(&error) != nullptr && may_refuse(stack)) {
      ++refused_;
      return;
    }
    faults_ += detail::concat(" threw: ", error.what());
    try {
      context_.synchronize();
    } catch (const DeviceError&) {
      device_lost_ = true;
      faults_ += " (the device is lost)";
    }
  }
  if (faults_.empty()) {
    ++passed_;
  } else if (++failed_ <= max_printed || device_lost_) {
    std::cout << "FAIL " << name_ << ", " << name << ":" << faults_ << '\n' << std::flush;
  }
}

void Target::expect_near(const Tensors& found, const Arrays& expected) {
  faults_ += disagreements(found, expected, tolerance(precision()), worst_);
}

void Target::expect_same_bits(const Tensors& first, const Tensors& second, const std::string& what) {
  const std::string names = differences(first, second);
  expect(names.empty(), what + " differ in" + names);
}

void Target::expect(bool holds, const std::string& what) {
  if (!holds) faults_ += " [" + what + "]";
}

void Target::conclude() const {
  std::cout << name_ << ": " << passed_ << " passed, " << failed_ << " failed, " << refused_
            << " refused; largest error " << worst_ << " of " << tolerance(precision()) << '\n'
            << std::flush;
  CHECK(failed_ == 0);
  CHECK(passed_ + refused_ > 0);
}

void on_cpu(const Suite& suite) {
  Target target(Context({.device = "cpu", .threads = 2}));
  suite(target);
  target.conclude();
}

void on_gpu(Engine engine, const Suite& suite, bool caching) {
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp16, Precision::tf32}) {
    const auto context = test::gpu_context({.engine = engine, .precision = precision, .caching = caching});
    if (!context) return;
    Target target(*context);
    suite(target);
    target.conclude();
  }
}

}  // namespace contract
