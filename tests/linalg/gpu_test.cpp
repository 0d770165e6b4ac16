#include <unistd.h>

#include <fstream>
#include <map>
#include <string>

#include "contract.hpp"
#include "internal/child_process.hpp"
#include "internal/context_state.hpp"
#include "internal/cuda_module.hpp"
#include "internal/machine.hpp"
#include "mocks/mocks.hpp"
#include "programs.hpp"
#include "support/contexts.hpp"
#include "support/gpu_holders.hpp"

using namespace trainer;
using namespace trainer::linalg;
using internal::ChildProcess;
using test::Table;

namespace {

template <class Message>
Message message_of(const ChildProcess& child) {
  Message message{};
  REQUIRE(child.receive(&message, sizeof message, 120) == ChildProcess::Received::message);
  return message;
}

test::FirstSolve first_solve(const char* mode) {
  return message_of<test::FirstSolve>(ChildProcess({test::program("first_solve"), mode}));
}

std::size_t free_memory() { return internal::cuda_module().solvers().survey(-1).free; }

bool descends_from_this_process(int id) {
  std::string stat;  // "id (name) state parent ..."
  if (id <= 1 || !std::getline(std::ifstream("/proc/" + std::to_string(id) + "/stat"), stat)) return false;
  const int parent = std::stoi(stat.substr(stat.rfind(')') + 4));
  return parent == getpid() || descends_from_this_process(parent);
}

std::map<int, std::size_t> holding_descendants() {
  std::map<int, std::size_t> found = test::gpu_holders();
  std::erase_if(found, [](const auto& holder) { return !descends_from_this_process(holder.first); });
  return found;
}

test::Caller on_device(Solver& solver, const Context& context) {
  return {.solver = &solver,
          .upload = [memory = make_context_memory(context)](const void* values, std::size_t bytes) {
            std::shared_ptr<void> block = memory->allocate(bytes);
            memory->transfer(block.get(), values, bytes, bytes, 1);
            return block;
          }};
}

}  // namespace

TEST_CASE("a small problem loads no library at all") {
  const test::FirstSolve solve = first_solve("small");
  CHECK((solve.right && solve.reason == Reason::small));
  CHECK((!solve.loaded_cuda && !solve.loaded_cusolver && !solve.loaded_blas));
}

TEST_CASE("under an address-space limit, a large problem is solved without OpenBLAS") {
  const test::FirstSolve solve = first_solve("limited");
  CHECK((solve.right && !solve.loaded_blas));
}

TEST_CASE("cuSOLVER keeps the contract, for operands on either side", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  Solver solver(*context, {.placement = Placement::gpu});
  const bool wide = GENERATE(false, true), resident = GENERATE(false, true);
  test::Caller call = resident ? on_device(solver, *context) : test::Caller{&solver};
  call.wide = wide;
  call.expected = Placement::gpu;
  for (const int n : {0, 1, 2, resident ? 70 : 33}) test::check_accuracy(call, n);
  test::check_errors(call);
  test::check_agreement(call, 45);
  test::check_scaling(call);
  test::check_repeated_rows(call, 500'000);
  if (resident) test::check_decades(call, 600);
  CHECK(context->allocator().statistics().in_use == 0);
}

TEST_CASE("the estimate covers cuSOLVER's workspace, and the plan what a call holds", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  const auto gpu = make_local_gpu(std::make_shared<Context>(*context), {});
  gpu->open(0);
  for (const Operation operation : test::all_operations) {
    const bool any_shape = operation == Operation::qr || operation == Operation::svd;
    for (const auto& [rows, columns] :
         {std::pair{300, 300}, {1024, 1024}, {4096, 4096}, {16384, 16384}, {200'000, 256}, {256, 200'000}}) {
      if (rows != columns && !any_shape) continue;
      for (const bool wide : {false, true}) {
        const Problem problem{operation, rows, columns, 1, wide};
        INFO(to_string(operation) << " of " << rows << " x " << columns << (wide ? " doubles" : " floats"));
        CHECK(gpu->workspace(problem).value_or(unlimited) <= estimate_workspace(problem));
      }
    }
    Solver solver(*context, {.placement = Placement::gpu});
    test::Caller call{&solver};
    context->trim();
    context->allocator().reset_peaks();
    const Plan plan = test::check_operation(call, operation, test::definite(600, 1)).plan;
    CHECK(context->allocator().statistics().peak_reserved <= plan.gpu_needed);
  }
}

TEST_CASE("a matrix of more than 2^31 elements is factored on the device", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  if (free_memory() < 32_GiB) return test::skip("the card has less than 32 GiB free");
  constexpr std::int64_t n = 46'400;
  const auto memory = make_context_memory(*context);
  const Matrix<float> a = make_matrix<float>(*memory, n, n);
  const std::vector<float> fours(n, 4), ones(n, 1);
  internal::Backend& backend = context->state().backend();
  backend.zero(a.owner.get(), sizeof(float) * n * n);
  backend.copy(a.owner.get(), sizeof(float) * (n + 1), fours.data(), sizeof(float), sizeof(float), n);
  Solver solver(*context, {.placement = Placement::gpu});
  const Matrix<float> x =
      solver.to_host(solver.cholesky_solve<float>(solver.cholesky(a).l, {fours.data(), n, 1}).x);
  CHECK(std::equal(ones.begin(), ones.end(), x.data));
}

TEST_CASE("a sweep of the limit across the boundary never fails", "[gpu]") {
  const Table a = test::definite(512, 1);
  std::vector<Placement> places;
  for (std::size_t limit = 2_MiB; limit <= 40_MiB; limit += 2_MiB) {
    const auto context = test::gpu_context({.memory_limit = limit});
    if (!context) return;
    Solver solver(*context);
    test::Caller call{.solver = &solver, .wide = false};
    const Plan plan = test::check_operation(call, Operation::symmetric_eigen, a).plan;
    INFO(plan.why);
    CHECK(plan.reason == (plan.where == Placement::gpu ? Reason::fits : Reason::no_room));
    CHECK(context->allocator().statistics().peak_reserved <= limit);
    places.push_back(plan.where);
  }
  CHECK((places.front() == Placement::cpu && places.back() == Placement::gpu));
}

TEST_CASE("an isolated solve leaves nothing on the card, and loads nothing in the caller", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  if (!test::gpu_holders().contains(getpid()))
    return test::skip("nvidia-smi can't tell this process from others");
  {
    const ChildProcess caller({test::program("first_solve"), "isolate"});
    const auto solve = message_of<test::FirstSolve>(caller);
    CHECK((solve.right && solve.where == Placement::isolated));
    CHECK((!solve.loaded_cusolver && !solve.has_context));
    CHECK(holding_descendants().empty());  // while the caller still lives
  }

  Solver solver(*context, {.placement = Placement::isolated, .keep_helper = true});
  test::Caller call = on_device(solver, *context);
  call.expected = Placement::isolated;
  const std::size_t planned = solver.plan({Operation::svd, 40, 40}).gpu_needed;
  const std::size_t own = test::gpu_holders().at(getpid());
  test::check_accuracy(call, 40);
  test::check_errors(call);
  context->trim();
  const auto helpers = holding_descendants();
  REQUIRE(helpers.size() == 1);
  const auto [helper, taken] = *helpers.begin();
  CHECK(taken > 100_MiB);
  CHECK(taken <= planned);
  solver.release();
  CHECK_FALSE(test::gpu_holders().contains(helper));
  CHECK(test::gpu_holders().at(getpid()) <= own + 2_MiB);
}

TEST_CASE("on a slice of a card, only the slice's memory counts as free", "[gpu]") {
  if (!test::gpu_context()) return;
  const auto with_nvml = [](const std::string& kind, const std::string& free, const char* mode) {
    return message_of<test::FirstSolve>(
        ChildProcess({"/usr/bin/env", test::preloading("nvml"), "MOCK_NVML_KIND=" + kind,
                      "MOCK_NVML_FREE=" + free, test::program("first_solve"), mode}));
  };
  const test::FirstSolve full = with_nvml("MIG", "300", "auto");
  CHECK(full.free == 300_MiB);
  CHECK((full.right && full.reason == Reason::no_room && !full.has_context));
  CHECK(with_nvml("MIG", "4000", "auto").where == Placement::gpu);

  // NVML answers for a whole card that is far larger than the device that CUDA has, or doesn't know it at
  // all.
  const std::size_t bounded = with_nvml("GPU", "100000000", "survey").free;
  CHECK(bounded == with_nvml("unknown", "0", "survey").free);
  CHECK(bounded >= free_memory());
}

TEST_CASE("with the card held by another process all falls back, and returns when it is free", "[gpu]") {
  const auto context = test::gpu_context();
  if (!context) return;
  Solver solver(*context);
  const Table a = test::definite(1100, 1);
  // Solving with a given factor is worth loading cuSOLVER only for many right-hand sides.
  const auto run = [&](Operation operation) {
    test::Caller call{.solver = &solver, .wide = false};
    if (operation != Operation::cholesky_solve) return test::check_operation(call, operation, a).plan;
    const test::Results x = call(operation, test::identity(1100) * 2.0, a);
    CHECK(test::norm(x.parts[0] * 4.0 - a) <= 1e-6 * test::norm(a));
    return x.plan;
  };
  for (const char* left : {"250", "4"}) {
    context->trim();
    {
      const ChildProcess holder({test::program("card_holder"), left});
      const auto free = message_of<std::size_t>(holder);
      INFO("free: " << free);
      CHECK(free < (std::stoul(left) + 8) * 1_MiB);
      for (const Operation operation : test::all_operations) {
        const Plan plan = run(operation);
        INFO(to_string(operation) << ": " << plan.why);
        CHECK(plan.where == Placement::cpu);
        CHECK((plan.reason == Reason::no_room || plan.reason == Reason::gpu_failed));
      }
      for (const char* mode : {"auto", "isolate"}) {
        const test::FirstSolve cold = first_solve(mode);
        CHECK((cold.right && cold.where == Placement::cpu));
        CHECK((cold.reason == Reason::no_room || cold.reason == Reason::gpu_failed));
        CHECK((!cold.loaded_cusolver && !cold.has_context));
      }
    }
    for (const Operation operation : test::all_operations) {
      const Plan plan = run(operation);
      INFO(to_string(operation) << ": " << plan.why);
      CHECK(plan.where == Placement::gpu);
    }
  }
}
