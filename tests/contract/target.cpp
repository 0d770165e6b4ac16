#include "contract/target.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <thread>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "contract/recurrent_cases.hpp"
#include "support/contexts.hpp"

namespace contract {

using namespace trainer;

double tolerance(Precision precision) {
  if (precision == Precision::bf16) return 2e-2;
  return precision == Precision::tf32 || precision == Precision::fp16 ? 2e-3 : 1e-5;
}

namespace {

/// Of the first GPU, or the one that the library is told to act as: 90 for Hopper. The driver is asked, since
/// the library is what is being checked.
int compute_capability() {
  if (const char* assumed = std::getenv("TRAINER_CAPABILITY"); assumed != nullptr && *assumed != 0)
    return std::stoi(assumed);
  constexpr int major_attribute = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR; the minor follows
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto attribute = reinterpret_cast<int (*)(int*, int, int)>(dlsym(driver, "cuDeviceGetAttribute"));
  int major = 0;
  int minor = 0;
  if (attribute == nullptr || attribute(&major, major_attribute, 0) != 0 ||
      attribute(&minor, major_attribute + 1, 0) != 0) {
    throw std::runtime_error("the driver gives no compute capability");
  }
  return 10 * major + minor;
}

bool takes(const Context& context, const reference::StackShape& stack) {
  try {
    Model model(context);
    add_layer(model, {stack});
    return !model.engine().empty();
  } catch (const Unavailable&) {
    return false;
  }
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

bool Target::must_take(const reference::StackShape& stack) const {
  if (context_.location() == Location::host) return true;
  const int capability = compute_capability();
  if (capability < 80 && (precision() == Precision::bf16 || precision() == Precision::tf32)) return false;
  if (context_.options().engine != Engine::fused) return true;
  // 512 units take 16 multiprocessors, and wider layers up to 96.
  const bool has_room = capability == 90 && std::getenv("TRAINER_MULTIPROCESSORS") == nullptr;
  const int widest = precision() == Precision::fp32   ? 64
                     : !has_room                      ? 512
                     : precision() == Precision::tf32 ? 1024
                                                      : 1536;
  return stack.projection == 0 && stack.hidden <= widest;
}

void Target::attempt(const std::string& name, const reference::StackShape& stack,
                     const std::function<void()>& work) {
  constexpr int max_printed = 30;
  if (device_lost_) return;
  faults_.clear();
  comparisons_ = 0;
  try {
    work();
    if (comparisons_ == 0) faults_ += " compared nothing";
  } catch (const std::exception& error) {
    if (dynamic_cast<const Unavailable*>(&error) != nullptr && faults_.empty() && !must_take(stack)) {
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
  double worst = 0;
  faults_ += disagreements(found, expected, tolerance(precision()), worst);
  worst_ = std::max(worst_, worst / tolerance(precision()));
  comparisons_ += static_cast<int>(expected.size());
}

void Target::expect_within(const std::string& name, const Array& found, const Array& expected,
                           double tolerance) {
  const double error = relative_error(found, expected);
  worst_ = std::max(worst_, error / tolerance);
  expect(error <= tolerance, detail::concat(name, " ", error, " > ", tolerance));
}

void Target::expect_same_bits(const Tensors& first, const Tensors& second, const std::string& what) {
  const std::string names = differences(first, second);
  expect(names.empty(), what + " differ in" + names);
}

void Target::expect(bool holds, const std::string& what) {
  ++comparisons_;
  if (!holds) faults_ += " [" + what + "]";
}

void Target::conclude() const {
  std::cout << name_ << ": " << passed_ << " passed, " << failed_ << " failed, " << refused_
            << " refused; the largest error is " << worst_ << " of its tolerance\n"
            << std::flush;
  CHECK(passed());
}

void on_cpu(const Suite& suite) {
  Target target(Context({.device = "cpu", .threads = 2}));
  suite(target);
  target.conclude();
}

void on_gpu(Engine engine, const Suite& suite, bool caching, const reference::StackShape& smallest) {
  bool ran = false;
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp16, Precision::tf32}) {
    const auto context = test::gpu_context({.engine = engine, .precision = precision, .caching = caching});
    if (!context) return;
    Target target(*context);
    if (!target.must_take(smallest) && !takes(*context, smallest)) continue;
    suite(target);
    target.conclude();
    ran = true;
  }
  if (!ran) test::skip("this GPU has no room for layers that wide");
}

}  // namespace contract
