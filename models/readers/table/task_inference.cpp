#include "table/names.hpp"
#include "table/role_inference.hpp"
#include "table/time_columns.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

/// "d_9" and "d_10", or two dates.
bool are_successive(std::string_view before, std::string_view after) {
  const std::size_t stem = before.find_last_not_of("0123456789") + 1;
  const auto number = parse_digits(before.substr(stem));
  return (number && after.starts_with(before.substr(0, stem)) &&
          parse_digits(after.substr(stem)) == *number + 1) ||
         (is_date(before) && is_date(after));
}

}  // namespace

bool RoleInference::asks_for_forecast() const {
  return options_.task.empty() ? options_.horizon > 0 || !options_.future.empty()
                               : options_.task == "forecast";
}

Indices RoleInference::step_columns() const {
  Indices longest, run;
  for (std::size_t i = 0; i <= free_.size(); ++i) {
    const bool is_free = i < free_.size() && free_[i];
    if (!run.empty() && !(is_free && are_successive(layout_.names[i - 1], layout_.names[i]))) {
      if (run.size() > longest.size()) longest.swap(run);
      run.clear();
    }
    if (!is_free) continue;
    const bool may_start = column(i).numbers * 2 >= column(i).filled && !is_id_name(layout_.names[i]);
    if (!run.empty() || may_start) run.push_back(i);
  }
  return longest;
}

std::optional<std::size_t> RoleInference::series_names(const Indices& steps) const {
  const auto differs_by_row = [&](std::size_t i) {
    return !repeats(i) && column(i).filled == profile_.rows &&
           !std::binary_search(steps.begin(), steps.end(), i) && !is_label_name(layout_.names[i]);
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
         find_time_columns(layout_, profile_, free_, profile_.rows).empty() &&
         free_columns([&](std::size_t i) { return is_target_name(layout_.names[i]); }).empty();
}

bool RoleInference::has_series_in_rows() const {
  if (options_.format == "ucr") return asks_for_forecast();
  if (!options_.task.empty() && !asks_for_forecast()) return false;
  const Indices steps = step_columns();
  if (!may_have_series_in_rows(steps)) return false;
  const auto names = series_names(steps);
  if (!asks_for_forecast()) {
    // Another column, or the names of a few rows, may be labels.
    const std::size_t columns =
        free_columns([&](std::size_t i) {
          return column(i).filled > 0 && i != names && !std::binary_search(steps.begin(), steps.end(), i);
        }).size();
    if (!names || columns > 0 || (!is_id_name(layout_.names[*names]) && column(*names).could_be_labels()))
      return false;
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
  fail(concat("there are ", counted(profile_.rows, "row"), " and ", steps.size(),
              " numbered columns, and either may be the steps. Pass --format ucr if each row is a series, or "
              "--format table if each is a step."));
}

std::string RoleInference::infer_task() const {
  if (asks_for_forecast()) return "forecast";
  if (options_.format == "ucr" || !roles_.texts.empty() || !layout_.has_values()) return "classify";
  const auto labels = find_labels();
  const bool has_id = !roles_.ids.empty(), has_time = !roles_.time.empty();
  const bool has_classes = labels && are_classes(labels);
  const bool has_words_as_classes = has_classes && column(*labels).kind != ColumnKind::number;
  const bool has_named_classes =
      has_words_as_classes || (has_classes && is_label_name(layout_.names[*labels]));
  const std::size_t numbers = free_of_kind(ColumnKind::number).size();
  Indices targets = roles_.targets;
  if (targets.empty())
    targets = free_columns([&](std::size_t i) { return is_target_name(layout_.names[i]); });

  if (const Indices texts = find_texts(); !texts.empty()) {
    // Without a time, a sequence or a target, prose is what the table is about, whatever stands beside it.
    const bool is_about_text = !has_id && targets.empty() && column(texts[0]).words >= profile_.rows * 3;
    if (has_time ? has_named_classes : has_classes || numbers + roles_.targets.size() <= 1 || is_about_text)
      return "classify";
  }
  if (has_id && has_classes && (suits_sequences(*labels) || has_words_as_classes)) return "classify";
  if (!has_id && !has_time && has_numbered_columns() && are_classes(label_at_an_end())) return "classify";
  if (!roles_.targets.empty() && has_words_as_classes) return "classify";
  if (options_.per_step && has_named_classes) return "classify";

  const bool has_inputs = !roles_.inputs.empty() || numbers > (roles_.targets.empty() ? 1U : 0U);
  const bool has_dates =
      has_time && (roles_.time.size() > 1 || column(roles_.time[0]).kind == ColumnKind::date);
  if (targets.empty() || !has_inputs) return "forecast";
  if (options_.per_step || (has_id && suits_sequences(targets[0]) && sequence_runs() < profile_.rows))
    return "regress";
  if (has_dates) return "forecast";
  const bool regress = !has_time || is_target_name(layout_.names[targets[0]]);
  file_.warn(0, regress
                    ? "the task is taken to be regress. To predict the target's future, pass --task forecast."
                    : "the task is taken to be forecast. To predict the target from the other columns, pass "
                      "--task regress.");
  return regress ? "regress" : "forecast";
}

}  // namespace trainer::internal
