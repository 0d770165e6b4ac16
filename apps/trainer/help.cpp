#include <algorithm>

#include "option.hpp"

namespace cli {
namespace {

std::string row(const std::string& term, const char* meaning) {
  return concat("  ", term, std::string(25 - std::min<std::size_t>(term.size(), 23), ' '), meaning, '\n');
}

/// The fewest insertions, deletions, replacements and swaps of neighbours that make one word the other.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] = i == 0 || j == 0 ? i + j
                                    : std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                                                cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

std::string_view without_dashes(std::string_view name) {
  return name.substr(std::min(name.size(), name.find_first_not_of('-')), 64);
}

}  // namespace

std::string list_commands(std::string_view prefix) {
  std::string text = "Commands, each with its own --help:\n";
  for (const Command& command : commands()) {
    if (command.name.starts_with(prefix)) text += row(command.name, command.summary);
  }
  return text;
}

std::string help_for(const Command& command, const std::vector<Option>& table) {
  std::string text = concat(command.summary, ".\n\nUsage: trainer ", command.name);
  std::vector<std::string_view> headings;
  for (const Option& option : table) {
    if (option.required)
      text += concat(' ', option.name, *option.placeholder != 0 ? " " : "", option.placeholder);
    if (std::ranges::count(headings, option.heading) == 0) headings.emplace_back(option.heading);
  }
  text += " [options]\n\nExamples:\n";
  for (const char* example : command.examples) text += concat("  trainer ", example, '\n');
  for (const std::string_view heading : headings) {
    text += concat('\n', heading, ":\n");
    for (const Option& option : table) {
      if (option.heading == heading) text += row(concat(option.name, ' ', option.placeholder), option.help);
    }
  }
  return text;
}

std::string suggestion(std::string_view typed, const std::vector<std::string>& names) {
  typed = without_dashes(typed);
  std::string nearest;
  std::size_t least = 64;
  for (const std::string& name : names) {
    const std::string_view bare = without_dashes(name);
    const std::size_t distance = edit_distance(typed, bare);
    // Other programs' names are often ours and more, as --batch-size and --num-layers are.
    const bool overlaps = std::min(typed.size(), bare.size()) > 2 &&
                          (typed.starts_with(bare) || typed.ends_with(bare) || bare.starts_with(typed));
    if (distance >= least || (distance > typed.size() / 3 && !overlaps)) continue;
    least = distance;
    nearest = name;
  }
  return nearest.empty() ? "" : concat("; did you mean ", nearest, '?');
}

}  // namespace cli
