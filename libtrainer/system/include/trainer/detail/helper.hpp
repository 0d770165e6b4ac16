#pragma once

#include <string>
#include <vector>

#include <trainer/error.hpp>

namespace trainer::detail {

/// Runs one of the programs that are installed beside the library, and returns its one answer. Throws
/// Unavailable if it is missing, and IoError if it ends without an answer or takes longer than `seconds`.
TRAINER_API std::string ask_helper(const std::string& program, std::vector<std::string> arguments,
                                   double seconds);

}  // namespace trainer::detail
