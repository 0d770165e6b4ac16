#pragma once

#include <map>
#include <string>
#include <vector>

namespace cli {

/// The values of a --config file by key, as the command line would give them: those at the top, and those in
/// the table of this benchmark, as [soak]. Throws std::invalid_argument.
std::map<std::string, std::vector<std::string>> read_config(const std::string& path,
                                                            const std::string& benchmark);

}  // namespace cli
