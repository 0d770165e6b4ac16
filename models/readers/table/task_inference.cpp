#include <map>

#include "table/names.hpp"
#include "table/role_inference.hpp"
#include "table/time_columns.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

bool RoleInference::asks_for_forecast() const {
  return options_.task.empty() ? options_.horizon > 0 || !options_.future.empty()
                               : task_named(options_.task) == TaskKind::forecast;
}

Indices RoleInference::step_columns() const {
  std::map<std::string_view, Indices> by_stem;
  Indices steps;
  for (const std::size_t i : free_columns([&](std::size_t i) { return !is_id_name(layout_.names[i]); })) {
    if (is_date(layout_.names[i])) {
      steps.push_back(i);
    } else if (const auto [stem, number] = split_number(layout_.names[i]); number) {
      by_stem[stem].push_back(i);
    }
  }
  for (auto& [stem, columns] : by_stem) {
    if (columns.size() > steps.size()) steps.swap(columns);
  }
  // Without a header, or with R's V1, V2, V3, the column of names is numbered too.
  const auto holds_numbers = [&](std::size_t i) { return column(i).numbers * 2 >= column(i).filled; };
  steps.erase(std::find_if(steps.rbegin(), steps.rend(), holds_numbers).base(), steps.end());
  steps.erase(steps.begin(), std::ranges::find_if(steps, holds_numbers));
  return steps;
}

std::optional<std::size_t> RoleInference::series_names(const Indices& steps) const {
  const auto differs_by_row = [&](std::size_t i) {
    return !repeats(i) && column(i).filled == profile_.rows && !std::ranges::binary_search(steps, i) &&
           !is_label_name(layout_.names[i]);
  };
  if (!roles_.ids.empty()) {
    const bool is_key =
        roles_.ids.size() > 1 ? sequence_runs() * 2 > profile_.rows : differs_by_row(roles_.ids[0]);
    return is_key ? std::optional(roles_.ids[0]) : std::nullopt;
  }
  const Indices found = free_columns([&](std::size_t i) {
    return differs_by_row(i) && (column(i).others.count * 2 > profile_.rows || is_id_name(layout_.names[i]));
  });
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

bool RoleInference::may_have_series_in_rows(const Indices& steps) const {
  const bool names_columns = !options_.target.empty() || !options_.features.empty() ||
                             !options_.time.empty() || !options_.text.empty() || !options_.future.empty();
  return options_.format.empty() && !names_columns && steps.size() >= 8 && roles_.time.empty() &&
         find_time_columns(layout_, profile_, free_, profile_.rows).empty() && free_targets().empty();
}

bool RoleInference::has_series_in_rows() const {
  if (options_.format == "ucr") return asks_for_forecast();
  if (!options_.task.empty() && !asks_for_forecast()) return false;
  const Indices steps = step_columns();
  if (!may_have_series_in_rows(steps)) return false;
  const auto names = series_names(steps);
  if (!asks_for_forecast()) {
    // Another column, or the names of a few rows, may be the targets.
    const Indices targets = free_columns([&](std::size_t i) {
      if (i == names) return !is_id_name(layout_.names[i]) && column(i).could_be_labels();
      const bool has_classes = are_classes(i) && column(i).filled * 2 > profile_.rows && column(i).runs > 1;
      return (has_classes || column(i).kind == ColumnKind::number) && !std::ranges::binary_search(steps, i);
    });
    if (!names || !targets.empty()) return false;
  }
  const std::string& first = layout_.names[steps[0]];
  if (is_date(first) || is_year(first)) return true;
  // Numbers as names may as well count the steps of a table that has a column a sensor.
  return names &&
         (!roles_.ids.empty() || profile_.rows < steps.size() || column(*names).kind != ColumnKind::number);
}

void RoleInference::require_steps_in_rows() const {
  const Indices steps = step_columns();
  if (!may_have_series_in_rows(steps) || profile_.rows >= steps.size()) return;
  fail("there are ", counted(profile_.rows, "row"), " and ", steps.size(),
       " numbered columns, and either may be the steps. Pass --format ucr if each row is a series, or "
       "--format table if each is a step.");
}

TaskKind RoleInference::infer_task() const {
  if (asks_for_forecast()) return TaskKind::forecast;
  if (options_.format == "ucr" || !roles_.texts.empty() || !layout_.has_values()) return TaskKind::classify;
  const auto labels = find_labels();
  const bool has_id = !roles_.ids.empty(), has_time = !roles_.time.empty();
  const bool has_classes = labels && are_classes(labels);
  const bool has_words_as_classes = has_classes && column(*labels).kind != ColumnKind::number;
  const bool has_named_classes =
      has_words_as_classes || (has_classes && is_label_name(layout_.names[*labels]));
  const std::size_t numbers = free_of_kind(ColumnKind::number).size();
  const Indices targets = roles_.targets.empty() ? free_targets() : roles_.targets;

  if (const Indices texts = find_texts(); !texts.empty()) {
    // Without a time, a sequence or a target, prose is what the table is about, whatever stands beside it.
    const bool is_about_text = !has_id && targets.empty() && column(texts[0]).words >= profile_.rows * 3;
    if (has_time ? has_named_classes : has_classes || numbers + roles_.targets.size() <= 1 || is_about_text)
      return TaskKind::classify;
  }
  if (has_id && has_classes && (suits_sequences(*labels) || has_words_as_classes)) return TaskKind::classify;
  if (!has_id && !has_time && has_numbered_columns() && are_classes(label_at_an_end()))
    return TaskKind::classify;
  if (!roles_.targets.empty() && has_words_as_classes) return TaskKind::classify;
  if (options_.per_step && has_named_classes) return TaskKind::classify;

  const bool has_inputs = !roles_.inputs.empty() || numbers > (roles_.targets.empty() ? 1U : 0U);
  const bool has_dates =
      has_time && (roles_.time.size() > 1 || column(roles_.time[0]).kind == ColumnKind::date);
  if (targets.empty() || !has_inputs) return TaskKind::forecast;
  if (options_.per_step || (has_id && suits_sequences(targets[0]) && sequence_runs() < profile_.rows))
    return TaskKind::regress;
  if (has_dates) return TaskKind::forecast;
  const bool regress = !has_time || is_target_name(layout_.names[targets[0]]);
  file_.warn(0, regress
                    ? "the task is taken to be regress. To predict the target's future, pass --task forecast."
                    : "the task is taken to be forecast. To predict the target from the other columns, pass "
                      "--task regress.");
  return regress ? TaskKind::regress : TaskKind::forecast;
}

}  // namespace trainer::internal
