// first_solve auto|isolate|small|limited|survey: one solve in a process that has not used CUDA, and what came
// of it. After a small one, survey looks at the GPU all the same.
#include <sys/resource.h>

#include <fstream>
#include <string>
#include <vector>

#include "../programs.hpp"
#include "internal/backend.hpp"
#include "internal/child_process.hpp"
#include "internal/cuda_module.hpp"

namespace {

bool has_loaded(const std::string& name) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) != std::string::npos) return true;
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a crash fails the test
  using namespace trainer::linalg;
  const trainer::internal::ParentProcess parent;
  const std::string mode = argc > 1 ? argv[1] : "";
  const std::int64_t n = mode == "small" || mode == "survey" ? 100 : mode == "limited" ? 200 : 1024;
  const rlimit address_space{120 << 20, 120 << 20};
  if (mode == "limited" && setrlimit(RLIMIT_AS, &address_space) != 0) return 1;
  std::vector<float> a(n * n);
  for (std::int64_t i = 0; i < n; ++i) a[i * n + i] = 4;

  Solver solver({.isolate = mode == "isolate"});
  const auto [l, plan] = solver.cholesky<float>({a.data(), n, n});
  test::FirstSolve report{.right = l(0, 0) == 2 && l(n - 1, n - 1) == 2 && l(n - 1, 0) == 0,
                          .where = plan.where,
                          .reason = plan.reason,
                          .loaded_cuda = has_loaded("libcuda") || has_loaded("trainer_cuda"),
                          .loaded_cusolver = has_loaded("libcusolver"),
                          .loaded_blas = has_loaded("libopenblas")};
  if (has_loaded("libcuda.so") || mode == "survey") {
    const auto survey = trainer::internal::cuda_module().solvers().survey(-1);
    report.has_context = survey.has_context;
    report.free = survey.free;
  }
  parent.send(&report, sizeof report);
  char never = 0;
  parent.receive(&never, 1, 60);
}
