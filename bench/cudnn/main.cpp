// bench-cudnn [SHAPE...]: times a training pass of the named shapes, or of all, on bare cuDNN at its best and
// on libtrainer with its defaults.
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "bench/cudnn/bare_cudnn.hpp"
#include "bench/lstm.hpp"

int main(int argc, char** argv) try {
  namespace bench = trainer::bench;
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names.empty()) names.emplace_back();
  std::vector<bench::Workload> workloads;
  for (const std::string& name : names) {
    for (const bench::Workload& workload : bench::select_workloads({.shape = name}))
      workloads.push_back(workload);
  }

  const trainer::Context context({.device = "cuda"});
  std::printf("%s\n%-13s %-21s %9s   %-17s %9s %6s\n", context.description().c_str(), "shape", "best cuDNN",
              "ms", "libtrainer", "ms", "times");
  for (const bench::Workload& workload : workloads) {
    const bench::CudnnTiming peer = bench::time_best_cudnn(context, workload);
    const auto ours = bench::time_pass(context, workload);
    const auto ms = ours["ms"].as<double>();
    std::printf("%-13s %-16s %s %9.3f   %-12s %s %9.3f %6.2f\n", workload.name.c_str(),
                peer.algorithm.c_str(), std::string(to_string(peer.precision)).c_str(), peer.ms,
                ours["engine"].as<std::string>().c_str(), ours["precision"].as<std::string>().c_str(), ms,
                peer.ms / ms);
    std::fflush(stdout);
    context.trim();
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "bench-cudnn: %s\n", failure.what());
  return 1;
}
