#include "table/names.hpp"
#include "table/role_inference.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

std::optional<std::size_t> RoleInference::find_labels() const {
  if (!options_.target.empty())
    return roles_.targets.empty() ? std::nullopt : std::optional(roles_.targets[0]);
  Indices found = free_columns([&](std::size_t i) {
    return is_label_name(layout_.names[i]) && column(i).whole && column(i).kind != ColumnKind::text;
  });
  if (found.size() > 1)
    std::erase_if(found, [&](std::size_t i) { return name_key(layout_.names[i]) == "y"; });
  if (found.empty())
    found = free_columns([&](std::size_t i) { return column(i).could_be_labels() && suits_sequences(i); });
  if (found.size() > 1)
    std::erase_if(found, [&](std::size_t i) { return column(i).kind != ColumnKind::category; });
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

std::optional<std::size_t> RoleInference::label_at_an_end() const {
  if (!options_.target.empty()) return find_labels();
  const Indices all = free_columns([&](std::size_t i) { return column(i).kind != ColumnKind::empty; });
  if (all.size() < 2) return std::nullopt;
  for (const std::size_t i : {all.front(), all.back()}) {
    if (is_label_name(layout_.names[i]) || column(i).kind == ColumnKind::category) return i;
  }
  for (const std::size_t i : {all.front(), all.back()}) {
    if (column(i).could_be_labels()) return i;
  }
  return std::nullopt;
}

bool RoleInference::are_classes(std::optional<std::size_t> i) const {
  // Only a named target can be of the kind text here: one with more classes than a profile lists.
  return i && (column(*i).kind == ColumnKind::category || column(*i).kind == ColumnKind::text ||
               column(*i).could_be_labels());
}

bool RoleInference::suits_sequences(std::size_t i) const {
  return roles_.ids.empty() || column(i).runs <= sequence_runs();
}

bool RoleInference::has_numbered_columns() const {
  const auto numbered =
      std::ranges::count_if(layout_.names, [](const std::string& name) { return is_digit(name.back()); });
  return numbered >= 8 && numbered + 3 >= std::ssize(layout_.names);
}

Indices RoleInference::find_texts() const {
  if (!options_.features.empty()) {
    const auto is_text = [&](std::size_t i) {
      return !roles_.categorical[i] && (roles_.inputs.size() == 1 ? column(i).numbers * 2 <= profile_.rows
                                                                  : column(i).has_phrases() && !repeats(i));
    };
    return roles_.ids.empty() && std::ranges::all_of(roles_.inputs, is_text) ? roles_.inputs : Indices();
  }
  const auto is_words = [&](std::size_t i) {
    return column(i).others.count * 2 > profile_.rows && !roles_.categorical[i];
  };
  // Beside other inputs, single words are codes or names, however many there are.
  const bool takes_single_words = free_of_kind(ColumnKind::number).size() + roles_.targets.size() <= 1 ||
                                  (roles_.task == TaskKind::classify && !has_numbered_columns());
  Indices found = free_columns([&](std::size_t i) {
    return is_words(i) &&
           (is_text_name(layout_.names[i]) ||
            (column(i).kind == ColumnKind::text && (takes_single_words || column(i).has_phrases())));
  });
  if (found.empty() && !layout_.has_values() && roles_.task == TaskKind::classify)
    found = free_columns(is_words);
  if (found.empty()) return {};
  const auto weight = [&](std::size_t i) { return std::pair(column(i).words, column(i).distinct.size()); };
  return {*std::ranges::max_element(found, [&](auto a, auto b) { return weight(a) < weight(b); })};
}

void RoleInference::assign_classification() {
  if (roles_.targets.size() > 1)
    fail("several labels at once are not supported. Train a model for each, with one column as --target.");
  const bool asks_for_steps = options_.per_step.value_or(false), says_rows = options_.format == "ucr";
  if (roles_.texts.empty() && !says_rows && !asks_for_steps &&
      (roles_.ids.empty() || free_of_kind(ColumnKind::number).empty()))
    roles_.texts = claim(find_texts());
  if (!roles_.texts.empty()) {
    assign_texts();
    return;
  }

  // Prediction for one sequence needs no id column.
  const bool has_id =
      !roles_.ids.empty() || (!is_training() && !options_.id.empty() && options_.id != "none");
  const bool has_time = !roles_.time.empty();
  if (!says_rows && !has_id && !asks_for_steps && has_time == has_numbered_columns()) {
    fail(
        "it is not clear which rows form a sequence. Name the column that says so with --id; or pass "
        "--per-step if each row is a step with a class, or --format ucr if each row is a whole sequence.");
  }
  roles_.sequence_per_row = says_rows || (!has_id && !has_time && !asks_for_steps);
  if (roles_.sequence_per_row) {
    claim_row_names();
    roles_.time.clear();
  }
  auto label = roles_.sequence_per_row ? label_at_an_end() : find_labels();
  if (!label && roles_.sequence_per_row && is_training() && free_[0] && column(0).whole) label = 0;
  if (!label && is_training()) fail("it is not clear which column holds the classes. Name it with --target.");
  if (label && is_training() && options_.target.empty() && roles_.sequence_per_row && profile_.rows >= 8 &&
      static_cast<std::size_t>(column(*label).distinct.size()) == profile_.rows) {
    fail("no two rows have the same ", name(*label),
         ", so it holds no classes. Name them with --target, or pass --task forecast if each row is a "
         "series.");
  }
  if (label) roles_.targets = claim({*label});
}

void RoleInference::assign_texts() {
  if (options_.per_step.value_or(false))
    fail("a text has one class, so --per-step does not apply. See --task tag.");
  claim_row_names();
  roles_.inputs.clear();
  for (const std::size_t i : std::exchange(roles_.time, {})) {
    if (options_.time.empty()) leave_out(i, "holds times, so it is left out.");
  }
  const auto rest = [&] { return free_columns([&](std::size_t i) { return column(i).filled > 0; }); };
  auto label = find_labels();
  if (!label && options_.target.empty() && rest().size() == 1) label = rest()[0];
  if (!label && is_training()) {
    fail(
        "it is not clear which column holds the classes of the texts. Name one with --target: several labels "
        "at once and numbers predicted from text are not supported. To go without the text, pass --task "
        "forecast.");
  }
  if (label) {
    roles_.targets = claim({*label});
    refuse_scores(*label);
  }
  if (!options_.text.empty() || !options_.features.empty()) return;

  for (const std::size_t i : rest()) {
    const bool is_prose = column(i).has_phrases() && (!repeats(i) || column(i).kind == ColumnKind::text);
    if (is_prose && !is_label_name(layout_.names[i]) && !roles_.categorical[i]) {
      roles_.texts.push_back(i);
    } else {
      leave_out(i, "is neither the text nor its class, so it is left out. --text joins several columns.");
    }
  }
  std::ranges::sort(roles_.texts);
  if (roles_.texts.size() > 1)
    file_.warn(0, "the texts of ", names(roles_.texts), " are joined. --text picks columns.");
}

/// Numbers that hardly repeat are scores. A small file to score a model on has few repeats too, but its
/// options name the text.
void RoleInference::refuse_scores(std::size_t label) const {
  const ColumnProfile& known = column(label);
  const bool is_first_sight = options_.text.empty();
  if (known.kind != ColumnKind::number || roles_.categorical[label] || !(is_training() || is_first_sight))
    return;
  const bool hardly_repeats = known.all_listed
                                  ? known.filled >= 8 && known.distinct.size() * 3U > known.filled * 2
                                  : !is_label_name(layout_.names[label]);
  if ((known.whole || known.all_listed) && !(is_first_sight && hardly_repeats)) return;
  file_.refuse(
      "column ", name(label),
      " holds scores, and predicting a number from text is not supported. Turn them into a few classes, "
      "or name the column with --categories to make each number a class.");
}

}  // namespace trainer::internal
