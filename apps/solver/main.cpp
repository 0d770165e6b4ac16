// trainer-solver GPU: runs cuSOLVER for the process that started it, and ends with it.
#include <cstdio>
#include <exception>
#include <string>

#include "internal/helper.hpp"
#include "internal/machine.hpp"

int main(int argc, char** argv) {
  using namespace trainer::linalg;
  try {
    serve_parent(*make_local_gpu(nullptr, {.gpu = argc > 1 ? std::stoi(argv[1]) : -1}));
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s: %s\n", helper_program, failure.what());
    return 2;
  }
}
