#pragma once

#include "options.hpp"

// Each returns the exit status, or throws what main turns into one.
namespace cli {

int run_train(const Options& options);
int run_eval(const Options& options);
int run_predict(const Options& options);
int run_generate(const Options& options);
int run_export(const Options& options);
int run_inspect(const Options& options);
int run_bench(const Options& options);
int run_doctor(const Options& options);

}  // namespace cli
