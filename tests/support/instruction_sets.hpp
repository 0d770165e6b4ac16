#pragma once

#include <hwy/targets.h>

#include <set>
#include <string>

#include "internal/vector_kernels.hpp"
#include "support/test.hpp"

namespace test {

/// Calls check(kernels) with the library held to each instruction set that it has for this processor, the
/// best first.
template <class Check>
void for_each_instruction_set(const Check& check) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  };
  const Restore restore;
  std::set<const void*> seen;
  for (auto targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    const auto& kernels = trainer::internal::cpu::best_vector_kernels();
    if (!seen.insert(&kernels).second) continue;
    INFO("instruction set: " << kernels.name);
    check(kernels);
  }
#if defined(__x86_64__) && !defined(__SSE4_1__)
  CHECK(seen.size() >= 2);  // the portable code, and what any processor since 2010 has
#endif
}

}  // namespace test
