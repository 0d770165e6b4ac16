#include <pthread.h>

#include <cmath>

#include <trainer/driver.hpp>

#include "contract.hpp"
#include "support/test.hpp"

using namespace trainer::linalg;
using test::Table;
using trainer::InvalidArgument;

TEST_CASE("Eigen is accurate, down to empty matrices") {
  Solver solver({.placement = Placement::cpu, .repeatable = true});
  test::Caller call{.solver = &solver, .wide = GENERATE(false, true), .expected = Placement::cpu};
  for (const int n : {0, 1, 2, 7, 33, 70}) test::check_accuracy(call, n);
  test::check_errors(call);
  test::check_scaling(call);
}

TEST_CASE("large problems on the CPU are accurate and agree with Eigen") {
  Solver solver({.placement = Placement::cpu});
  test::Caller call{.solver = &solver, .wide = GENERATE(false, true), .expected = Placement::cpu};
  test::check_accuracy(call, 130);
  test::check_agreement(call, 130);
  test::check_scaling(call);
  test::check_decades(call, 130);
  test::check_repeated_rows(call, 500'000);
  test::check_errors(call);
  CHECK_ERROR(call(Operation::cholesky, test::graded(200, 200, 1, 100, true, 1)), NotPositiveDefinite, "");
  CHECK_ERROR(call(Operation::lu_solve, Table{200, 200}, Table{200, 1}), Singular, "singular");
}

TEST_CASE("every operation runs on a thread with a small stack") {
  static bool repeatable, right;
  repeatable = GENERATE(false, true);
  right = false;
  const auto work = [](void* /*nothing*/) -> void* {
    const auto a = test::matrix_of<double>(test::definite(150, 1));
    Solver solver({.placement = Placement::cpu, .repeatable = repeatable});
    right = solver.qr<double>(a).r(0, 0) > 0 && solver.svd<double>(a).values(0) > 0 &&
            solver.symmetric_eigen<double>(a).values(0) > 0 &&
            std::abs(solver.cholesky_solve<double>(solver.cholesky<double>(a).l, a).x(0, 0) -
                     solver.lu_solve<double>(a, a).x(0, 0)) < 1e-9;
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_t thread{};
  REQUIRE(pthread_attr_init(&attributes) == 0);
  REQUIRE(pthread_attr_setstacksize(&attributes, std::size_t{128} << 10U) == 0);
  REQUIRE(pthread_create(&thread, &attributes, work, nullptr) == 0);
  CHECK((pthread_join(thread, nullptr) == 0 && right));
  pthread_attr_destroy(&attributes);
}

TEST_CASE("known factors come out exactly as documented") {
  Solver solver;
  const double a[] = {4, 2, 2, 10};
  const auto [l, plan] = solver.cholesky<double>({a, 2, 2});
  CHECK(std::vector(l.data, l.data + 4) == std::vector<double>{2, 1, 0, 3});
  CHECK((plan.where == Placement::cpu && plan.reason == Reason::small));
  CHECK((plan.host_needed >= 32 && plan.host_available >= plan.host_needed));

  const float column[] = {0, -2};
  const Qr<float> qr = solver.qr<float>({column, 2, 1});
  CHECK((qr.q(1, 0) == -1 && qr.r(0, 0) == 2));

  const double spread[] = {1, 0, 0, 1e-3}, ones[] = {1, 1};
  CHECK(solver.least_squares<double>({spread, 2, 2}, {ones, 2, 1}).rank == 2);
  const auto cut = solver.least_squares<double>({spread, 2, 2}, {ones, 2, 1}, {.tolerance = 0.01});
  CHECK((cut.rank == 1 && cut.x(0) == 1 && cut.x(1) == 0));
}

TEST_CASE("a stride may exceed 32 bits") {
  constexpr std::int64_t stride = 1LL << 32;
  const auto driver = trainer::make_host_driver();
  const std::size_t page = driver->traits().page, gap = stride * sizeof(float);
  auto* a = static_cast<float*>(driver->reserve(gap + page));
  REQUIRE((a != nullptr && driver->map(a, page) && driver->map(a + stride, page)));
  a[0] = 3;
  a[stride] = 4;
  CHECK(Solver().qr<float>({a, 2, 1, Order::row_major, stride}).r(0, 0) == 5);
  driver->unreserve(a, gap + page);
}

TEST_CASE("wrong arguments are refused with the remedy") {
  Solver solver;
  const float a[6] = {};
  CHECK_ERROR(solver.cholesky<float>({a, 2, 3}), InvalidArgument, "square matrix, not 2 x 3");
  CHECK_ERROR(solver.qr<float>({a, -1, 3}), InvalidArgument, "negative");
  CHECK_ERROR(solver.qr<float>({nullptr, 2, 3}), InvalidArgument, "null");
  CHECK_ERROR(solver.svd<float>({a, 2, 3, Order::row_major, 2}), InvalidArgument, "stride");
  CHECK_ERROR(solver.lu_solve<float>({a, 2, 2}, {a, 3, 1}), InvalidArgument, "b has 3");
  CHECK_ERROR(solver.least_squares<float>({a, 2, 2}, {a, 2, 1}, {.ridge = -1}), InvalidArgument, "ridge");
  CHECK_ERROR(solver.least_squares<float>({a, 2, 2}, {a, 2, 1}, {.tolerance = 1}), InvalidArgument,
              "below 1");
  CHECK_ERROR(solver.qr<float>({a, 2, 3, Order::row_major, 0, trainer::Location::device}), InvalidArgument,
              "Context");
  CHECK_ERROR(solver.qr<float>({a, 1LL << 40, 1LL << 40}), trainer::OutOfMemory, "too large");
  CHECK_ERROR(Solver({.helper_timeout = -1}), InvalidArgument, "seconds");
  CHECK_ERROR(parse_placement("cuda"), InvalidArgument, "auto, gpu, cpu, isolated");
  for (const Operation operation : test::all_operations)
    CHECK(parse_operation(to_string(operation)) == operation);
}
