#pragma once

#include "options.hpp"

// Writing must never destroy or corrupt something else.
namespace cli {

/// Takes the numbers of standard streams that are closed, so that no file gets them. Using such a stream
/// still fails.
void reserve_standard_streams();

/// Throws InvalidArgument if a file that the command writes is one of its inputs, a file of the model's run,
/// or any model or checkpoint.
void check_outputs(const Options& options);

}  // namespace cli
