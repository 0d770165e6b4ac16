#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainer::internal {

/// Cuts a text into words in lower case, numbers and single signs. A number of three or more digits stands
/// for all of its length. Scripts without spaces, such as Chinese, give a token a character.
std::vector<std::string> tokenise(std::string_view text);

}  // namespace trainer::internal
