#include <cstring>

#include "contract.hpp"
#include "simulated_gpu.hpp"
#include "support/test.hpp"

using namespace trainer;
using namespace trainer::linalg;
using test::SimulatedCard;
using test::Table;

namespace {

Machine machine_of(SimulatedCard& card) {
  Machine machine = test::machine_with(std::make_unique<test::SimulatedGpu>(card));
  machine.device = {std::shared_ptr<void>(), &card};
  return machine;
}

Solver solver_of(SimulatedCard& card, const SolverOptions& options = {}) {
  return solver_on(machine_of(card), options);
}

test::Caller on_device(Solver& solver, SimulatedCard& card) {
  return {.solver = &solver, .upload = [&card](const void* values, std::size_t bytes) {
            std::shared_ptr<void> block = card.allocate(bytes);
            std::memcpy(block.get(), values, bytes);
            return block;
          }};
}

/// A call that is large enough to load cuSOLVER for, checked for its answer.
Plan solve(Solver& solver) {
  static const Matrix<float> a = test::matrix_of<float>(test::identity(1024) * 4.0);
  const auto [l, plan] = solver.cholesky(a);
  CHECK((l(0, 0) == 2 && l(1023, 1023) == 2 && l(1023, 0) == 0));
  return plan;
}

constexpr Problem large{Operation::cholesky, 1024, 1024};

}  // namespace

TEST_CASE("the contract holds through a device's memory, within the planned bytes") {
  SimulatedCard card;
  Solver solver = solver_of(card, {.placement = Placement::gpu});
  const bool resident = GENERATE(false, true);
  test::Caller call = resident ? on_device(solver, card) : test::Caller{&solver};
  call.expected = Placement::gpu;
  for (const int n : {0, 1, 12}) test::check_accuracy(call, n);
  test::check_errors(call);
  CHECK(card.allocator.statistics().in_use == 0);

  card.workspace = 100;
  for (const Operation operation : test::all_operations) {
    const bool any_shape = operation == Operation::qr || operation >= Operation::least_squares;
    for (const int columns : {20, 40, 80}) {
      if (columns != 40 && (!any_shape || operation == Operation::symmetric_eigen)) continue;
      card.allocator.reset_peaks();
      call(operation, columns == 40 ? test::definite(40, 1) : test::random_table(40, columns, 1),
           Table{40, 50});
      const Problem problem{operation, 40, columns, 50, true, resident ? Location::device : Location::host};
      const std::size_t operands = resident ? sizeof(double) * (42 * (columns + 2) + 42 * 52) : 0;
      INFO(to_string(operation) << " with " << columns << " columns");
      CHECK(card.allocator.statistics().peak_in_use <= operands + peak_bytes(problem, Location::device, 100));
    }
  }
}

TEST_CASE("small problems and plans load nothing") {
  SimulatedCard card;
  Solver solver = solver_of(card);
  test::Caller call{.solver = &solver, .expected = Placement::cpu};
  card.before = [](std::string_view step) { FAIL("a small problem reached the GPU: " << step); };
  for (const Operation operation : test::all_operations)
    CHECK(call(operation, test::definite(64, 1), Table{64, 1}).plan.reason == Reason::small);

  card.before = [](std::string_view step) { CHECK(step == "room"); };
  const Plan plan = solver.plan(large);
  CHECK((plan.where == Placement::gpu && plan.reason == Reason::fits && plan.estimated));
  CHECK(plan.gpu_needed > SimulatedCard::startup + 4_MiB);
  CHECK(plan.gpu_available == SimulatedCard::total - SolverOptions{}.reserve);
  CHECK(!card.loaded);
}

TEST_CASE("once cuSOLVER is loaded, it costs nothing more and takes smaller problems") {
  SimulatedCard card;
  Solver solver = solver_of(card);
  const Problem middling{Operation::symmetric_eigen, 400, 400};
  CHECK(solver.plan(middling).reason == Reason::small);
  const Plan plan = solve(solver);
  CHECK((plan.where == Placement::gpu && !plan.estimated && plan.gpu_needed < 32_MiB));
  CHECK(solver.plan(middling).where == Placement::gpu);
  CHECK(solver.plan({Operation::symmetric_eigen, 16, 16}).reason == Reason::small);
}

TEST_CASE("the cost of loading and the reserve both count, and the GPU is taken again when it has room") {
  SimulatedCard card;
  Solver solver = solver_of(card);
  for (const std::size_t left : {4_MiB, 300_MiB, 700_MiB}) {
    card.hold(SimulatedCard::total - left);
    const Plan plan = solve(solver);
    CHECK((plan.where == Placement::cpu && plan.reason == Reason::no_room));
    CHECK(plan.gpu_needed > plan.gpu_available);
    CHECK(plan.why.find("600.0 MiB to load cuSOLVER") != std::string::npos);
    CHECK(!card.loaded);
  }
  CHECK(solver_of(card, {.reserve = 0}).plan(large).where == Placement::gpu);
  card.hold(0);
  CHECK(solve(solver).where == Placement::gpu);
}

TEST_CASE("a cache that holds all free memory gives way") {
  SimulatedCard card;
  card.allocator.deallocate(card.allocator.allocate(SimulatedCard::total - 2_MiB));
  REQUIRE(card.free() <= 2_MiB);
  Solver solver = solver_of(card);
  CHECK(solve(solver).where == Placement::gpu);
}

TEST_CASE("a sweep of either limit crosses to the GPU once, and never fails") {
  const bool of_context = GENERATE(false, true);
  Placement last = Placement::cpu;
  for (std::size_t limit = 2_MiB; limit <= 24_MiB; limit += 2_MiB) {
    SimulatedCard card(of_context ? limit : 0);
    card.loaded = true;
    Solver solver = solver_of(card, {.memory_limit = of_context ? 0 : limit});
    const Plan plan = solve(solver);
    CHECK(plan.gpu_available == limit);
    CHECK(plan.reason == (plan.gpu_needed <= limit ? Reason::fits : Reason::no_room));
    CHECK((last == Placement::cpu || plan.where == Placement::gpu));
    CHECK(card.allocator.statistics().peak_reserved <= limit);
    CHECK((limit > 4_MiB || plan.where == Placement::cpu));
    last = plan.where;
  }
  CHECK(last == Placement::gpu);
}

TEST_CASE("a workspace larger than the estimate sends the call to the CPU") {
  SimulatedCard card;
  card.workspace = 500_MiB;
  Solver solver = solver_of(card);
  CHECK(solver.plan(large).where == Placement::gpu);
  const Plan plan = solve(solver);
  CHECK((plan.reason == Reason::no_room && !plan.estimated && plan.gpu_needed > 500_MiB));
}

TEST_CASE("a failure at any step falls back, is logged, and is not held against the next call") {
  const std::string_view step = GENERATE("room", "open", "workspace", "run");
  SimulatedCard card;
  Machine machine = machine_of(card);
  std::string warning;
  machine.log = [&](LogLevel level, std::string_view text) {
    warning += level == LogLevel::warning ? text : "";
  };
  Solver solver = solver_on(std::move(machine));
  card.before = [&](std::string_view now) {
    if (now == step) throw DeviceError("a simulated fault");
  };
  const Plan plan = solve(solver);
  CHECK((plan.where == Placement::cpu && plan.reason == Reason::gpu_failed));
  CHECK(warning.find("a simulated fault") != std::string::npos);
  Solver strict = solver_of(card, {.placement = Placement::gpu});
  CHECK_ERROR(solve(strict), DeviceError, "a simulated fault");

  card.before = [&](std::string_view now) {
    if (now == step) throw Unavailable("no such library");
  };
  CHECK(solve(solver).reason == Reason::no_gpu);
  CHECK_ERROR(solve(strict), Unavailable, "no such library");

  card.before = [](std::string_view) {};
  CHECK(solve(solver).where == Placement::gpu);
}

TEST_CASE("memory lost after planning falls back and leaves nothing behind") {
  SimulatedCard card;
  Solver solver = solver_of(card);
  for (const std::string_view step : {"open", "run"}) {
    card.hold(0);
    card.before = [&](std::string_view now) {
      if (now == step) card.hold(SimulatedCard::total);
    };
    CHECK(solve(solver).reason == Reason::gpu_failed);
  }
  card.before = [](std::string_view) {};
  card.hold(0);

  // Every request to the driver fails in turn, and all that follow it.
  for (std::size_t room = 0; room <= 10_MiB; room += 2_MiB) {
    solver.release();
    card.hold(0);
    card.before = [&](std::string_view now) {
      if (now == "run") card.hold(card.free() - room);
    };
    const Plan plan = solve(solver);
    CHECK(card.allocator.statistics().in_use == 0);
    CHECK((plan.where == Placement::gpu || card.driver->used() == 0));
    CHECK((room > 4_MiB || plan.reason == Reason::gpu_failed));
  }
  CHECK(card.driver->faults().empty());
}

TEST_CASE("the CPU is asked when the GPU doesn't converge, but not when the numbers are wrong") {
  SimulatedCard card;
  card.loaded = true;
  card.converges = false;
  Solver solver = solver_of(card), strict = solver_of(card, {.placement = Placement::gpu});
  test::Caller call{&solver}, insist{&strict};
  CHECK(test::check_operation(call, Operation::symmetric_eigen, test::definite(400, 1)).plan.reason ==
        Reason::gpu_failed);
  CHECK_ERROR(insist(Operation::svd, test::definite(3, 1)), NoConvergence, "converge");
  CHECK_ERROR(call(Operation::cholesky, Table{1024, 1024}), NotPositiveDefinite, "positive definite");
}

TEST_CASE("the GPU by name ignores the reserve and the estimate, and is an error without room") {
  SimulatedCard card;
  Solver solver = solver_of(card, {.placement = Placement::gpu});
  card.hold(SimulatedCard::total - 300_MiB);
  CHECK_ERROR(solve(solver), OutOfMemory, "use the placement auto");
  CHECK(!card.loaded);
  card.hold(SimulatedCard::total - SimulatedCard::startup - 18_MiB);
  const Plan plan = solver.plan(large);
  CHECK((plan.where == Placement::gpu && plan.gpu_needed > plan.gpu_available));
  CHECK(solve(solver).reason == Reason::requested);
}

TEST_CASE("results of the CPU go to the device, unless it has no room for them") {
  SimulatedCard card;
  Solver solver = solver_of(card);
  test::Caller call = on_device(solver, card);
  CHECK(test::check_operation(call, Operation::svd, test::random_table(9, 4, 1)).location ==
        Location::device);

  Matrix<float> a = make_matrix<float>(card, 1024, 1024);
  heap().transfer(a.owner.get(), test::matrix_of<float>(test::identity(1024)).data, 4_MiB, 4_MiB, 1);
  card.hold(SimulatedCard::total);
  const auto [l, plan] = solver.cholesky(a);
  CHECK((l.location == Location::host && l(7, 7) == 1));
  CHECK(plan.why.find("stays on the host") != std::string::npos);
  CHECK_ERROR(a(0, 0), InvalidArgument, "to_host");
}

TEST_CASE("a problem too large for the host as well is refused before it is read") {
  SimulatedCard card;
  Solver solver = solver_of(card);
  const double one = 1;
  CHECK_ERROR(solver.svd<double>({&one, 3'000'000, 3'000'000}), OutOfMemory, "of host memory");
  CHECK_ERROR(solver.plan({Operation::qr, 3'000'000, 3'000'000}), OutOfMemory, "on the GPU");
  CHECK(!card.loaded);
}

TEST_CASE("a host program's pool bounds what a context offers") {
  struct Pool final : Upstream {
    void* allocate(std::size_t, Stream) override { return nullptr; }
    void deallocate(void*, std::size_t) noexcept override {}
    std::size_t available() const override { return 3_MiB; }
  };
  const GpuRoom room =
      room_in(Context({.device = "cpu", .threads = 1, .upstream = std::make_shared<Pool>()}));
  CHECK((room.cached == 3_MiB && room.under_limit == 3_MiB));
}

TEST_CASE("a context on the CPU supplies its limit and its allocator") {
  const Context context({.device = "cpu", .memory_limit = 8_MiB, .threads = 1});
  Solver solver(context, {.repeatable = true});
  const auto factor = solver.cholesky(test::matrix_of<float>(test::definite(100, 1)));
  CHECK(context.allocator().statistics().in_use == sizeof(float) * 100 * 100);
  CHECK_ERROR(solve(solver), OutOfMemory, "the context is on the CPU");
  CHECK_ERROR(Solver(context, {.placement = Placement::gpu}).plan(large), Unavailable, "on the CPU");
}
