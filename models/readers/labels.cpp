#include <trainer/detail/utf8.hpp>

#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// The same for "Spam", "spam." and "ｓｐａｍ".
std::string spelling_key(std::string_view name) {
  std::string key = detail::fold(name);
  if (key.ends_with('.')) key.pop_back();
  return key;
}

/// The parts of "a,b", "a|b" or "['a', 'b']".
std::vector<std::string> list_items(std::string label) {
  std::erase_if(label, [](char c) { return std::string_view("[]{}'\"").find(c) != std::string_view::npos; });
  std::ranges::replace_if(label, [](char c) { return c == ';' || c == '|'; }, ',');
  std::vector<std::string_view> items;
  split(label, ',', items);
  return {items.begin(), items.end()};
}

}  // namespace

std::string canonical_label(std::string_view cell) {
  // Codes such as 007, and whole numbers too long for a double, keep their digits.
  if (parse_digits(cell)) return std::string(cell);
  const std::string_view whole = cell.substr(0, cell.find('.'));
  if (whole.size() > 15 && std::all_of(whole.begin() + whole.starts_with('-'), whole.end(), is_digit) &&
      cell.find_first_not_of('0', whole.size() + 1) == std::string_view::npos)
    return std::string(whole);
  const auto number = parse_with_either_mark(cell);
  return number && number->unit.empty() && !is_letter(cell.back()) ? format_number(number->value)
                                                                   : std::string(cell);
}

void merge_misspelt_labels(SequenceData& data, const std::string& file) {
  const std::vector<std::size_t> counts = count_ids(data.label_ids, data.labels.size());
  Vocabulary keys;
  std::vector<int> key_of, commonest;
  for (int id = 0; id < data.labels.size(); ++id) {
    const int key = keys.add(spelling_key(data.labels[id]));
    key_of.push_back(key);
    commonest.resize(keys.size(), id);
    if (counts[id] > counts[commonest[key]]) commonest[key] = id;
  }
  if (keys.size() == data.labels.size()) return;
  Vocabulary merged;
  std::vector<std::int32_t> renumbered;
  for (int id = 0; id < data.labels.size(); ++id) {
    const int common = commonest[key_of[id]];
    const bool is_rare = counts[id] * 5 <= counts[common];
    renumbered.push_back(merged.add(data.labels[is_rare ? common : id]));
    if (common == id || data.warnings.size() > 50) continue;
    data.warnings.push_back(concat(file, ": the class ", quote(data.labels[id]),
                                   is_rare ? " is taken for " : " is kept apart from ",
                                   quote(data.labels[common]), "."));
  }
  for (std::int32_t& id : data.label_ids) id = id == SequenceData::no_label ? id : renumbered[id];
  data.labels = std::move(merged);
}

void warn_of_spellings(const Vocabulary& names, std::string_view what, TextFile& file) {
  Vocabulary keys;
  std::vector<int> first_spellings;
  for (int id = 0; id < names.size(); ++id) {
    const int key = keys.add(spelling_key(names[id]));
    first_spellings.resize(keys.size(), id);
    if (first_spellings[key] == id) continue;
    file.warn(0, what, ' ', quote(names[first_spellings[key]]), " and ", quote(names[id]),
              " differ only in case or form, and are kept apart. Spell them alike if they are one.");
    return;
  }
}

void refuse_label_lists(const Vocabulary& labels, const std::string& column, const std::string& file) {
  Vocabulary items;
  std::vector<int> uses;
  for (int id = 0; id < labels.size(); ++id) {
    for (const std::string& item : list_items(std::string(labels[id]))) {
      const int index = items.add(item);
      uses.resize(items.size());
      ++uses[index];
    }
  }
  const auto recurs = [&](const std::string& item) { return !item.empty() && uses[items.find(item)] > 1; };
  for (int id = 0; id < labels.size(); ++id) {
    const std::vector<std::string> parts = list_items(std::string(labels[id]));
    if (parts.size() < 2 || !std::ranges::all_of(parts, recurs)) continue;
    fail_at(file, 0, "column ", quote(column), " holds lists of labels, such as ", quote(labels[id]),
            ", and several labels at once are not supported. Train a model for each label, or name the "
            "column with --categories to make each list a class.");
  }
}

}  // namespace trainer::internal
