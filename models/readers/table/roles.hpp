#pragma once

#include <optional>
#include <string>
#include <vector>

#include "table/profile.hpp"

namespace trainer::internal {

/// The task that a table serves, and what each of its columns does in it.
struct Roles {
  std::string task;
  bool sequence_per_row = false;  ///< The inputs of a row are the steps of one sequence, as in UCR tables.
  std::vector<std::size_t> inputs, targets, time;
  std::vector<bool> categorical;  ///< By column.
  std::optional<std::size_t> id, text;
};

/// The column of that name, in any case and spacing; or else of that number from 1.
std::optional<std::size_t> find_column(const Layout& layout, std::string_view name);

/// Follows the options, infers the rest, and warns of each column that it leaves out unasked.
Roles assign_roles(TextFile& file, const Layout& layout, const Profile& profile, const DataOptions& options,
                   Labels labels);

}  // namespace trainer::internal
