#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <trainer/vocabulary.hpp>

#include "text/text_file.hpp"

// JSON Lines as a table: an object a line, and a column for each key. Keys of inner objects are joined by
// dots.
namespace trainer::internal {

/// Whether the first line is an object. Leaves the file rewound.
bool is_json_lines(TextFile& file);
/// The keys of all lines. Those that hold lists are left out with a warning, or refused if they are needed.
Vocabulary find_json_keys(TextFile& file, const DataOptions& options);
/// A value for each key, as a table would have it: numbers with all their digits, and null as nothing.
void read_json_values(const TextFile& file, std::string_view line, const Vocabulary& keys,
                      std::vector<std::string>& values);

}  // namespace trainer::internal
