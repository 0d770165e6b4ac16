#pragma once

#include "options.hpp"

namespace cli {

/// Takes the numbers of standard streams that are closed, so that no file gets them. Using such a stream
/// still fails.
void reserve_standard_streams();

/// Throws InvalidArgument if a file that the command writes is one of its inputs, a file of the model's run,
/// or any model or checkpoint.
void check_outputs(const Options& options);

// The commands of the ready tasks. Each returns the exit status, or throws what main turns into one.
int run_train(const Options& options);
int run_eval(const Options& options);
int run_predict(const Options& options);
int run_generate(const Options& options);
int run_inspect(const Options& options);

}  // namespace cli
