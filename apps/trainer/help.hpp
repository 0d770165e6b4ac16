#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "option.hpp"

namespace cli {

/// The commands whose names start with `prefix`, a line each.
std::string list_commands(std::string_view prefix);
std::string help_for(const Command& command, const std::vector<Option>& table);
/// "; did you mean --hidden?", or nothing if none of the names is near.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

}  // namespace cli
