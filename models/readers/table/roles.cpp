#include "table/column_index.hpp"
#include "table/names.hpp"
#include "table/role_inference.hpp"
#include "table/time_columns.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

using Names = std::vector<std::string>;

/// Where columns go by number and the targets' are absent, the others have moved up.
void renumber_without_targets(Names& targets, std::initializer_list<Names*> others, std::size_t width) {
  const auto reaches_beyond = [&](const Names* names) {
    return std::ranges::any_of(*names, [&](const std::string& name) { return column_number(name) > width; });
  };
  if (std::ranges::none_of(others, reaches_beyond)) return;
  Indices absent;
  for (const std::string& target : std::exchange(targets, {"none"})) {
    if (column_number(target) > 0) absent.push_back(column_number(target));
  }
  std::ranges::sort(absent);
  for (Names* names : others) {
    for (std::string& name : *names) {
      const auto before = std::ranges::lower_bound(absent, column_number(name)) - absent.begin();
      if (before > 0) name = concat(column_number(name) - before);
    }
  }
}

std::vector<bool> as_flags(const Indices& columns, std::size_t width) {
  std::vector<bool> flags(width);
  for (const std::size_t i : columns) flags[i] = true;
  return flags;
}

}  // namespace

RoleInference::RoleInference(TextFile& file, const Layout& layout, const Profile& profile,
                             const DataOptions& options, Labels labels)
    : file_(file),
      layout_(layout),
      profile_(profile),
      options_(options),
      labels_(labels),
      free_(layout.width(), true),
      roles_{.task = task_named(options.task), .categorical = std::vector<bool>(layout.width())} {}

Roles RoleInference::run() {
  claim_named();
  if (has_series_in_rows()) {
    assign_series_rows();
  } else {
    if (options_.format != "ucr" && roles_.texts.empty()) {
      if (options_.id.empty()) find_id();
      if (options_.time.empty())
        roles_.time = claim(find_time_columns(layout_, profile_, free_, sequence_runs()));
    }
    if (options_.features.empty()) drop_idle_columns();
    if (roles_.task == TaskKind::none) roles_.task = infer_task();
    if (roles_.task == TaskKind::classify) {
      assign_classification();
    } else {
      assign_numeric_targets();
    }
    if (roles_.texts.empty()) assign_inputs();
  }
  for (const auto& [i, reason] : left_out_) file_.warn(0, "column ", name(i), " ", reason);
  return std::move(roles_);
}

std::string RoleInference::name(std::size_t i) const { return quote(layout_.names[i]); }

std::string RoleInference::names(const Indices& columns) const {
  return quote_list(layout_.names_of(columns));
}

Indices RoleInference::free_of_kind(ColumnKind kind) const {
  return free_columns([&](std::size_t i) { return column(i).kind == kind && !roles_.categorical[i]; });
}

Indices RoleInference::free_targets() const {
  return free_columns([&](std::size_t i) { return is_target_name(layout_.names[i]); });
}

Indices RoleInference::claim(Indices columns) {
  for (const std::size_t i : columns) free_[i] = false;
  return columns;
}

void RoleInference::leave_out(std::size_t i, std::string reason) {
  free_[i] = false;
  // A delimiter at the end of each row makes a column without name or values.
  const bool is_real = column(i).filled > 0 || (i < layout_.header.size() && !layout_.header[i].empty());
  if (is_real) left_out_.emplace_back(i, std::move(reason));
}

bool RoleInference::repeats(std::size_t i) const {
  return (column(i).all_listed ? column(i).distinct.size() : column(i).runs) * 2 <= profile_.rows;
}

std::size_t RoleInference::sequence_runs() const {
  std::size_t runs = 0;
  for (const std::size_t i : roles_.ids) runs = std::max(runs, column(i).runs);
  return runs;
}

void RoleInference::claim_named() {
  const ColumnIndex index(layout_);
  const auto named = [&](const Names& names, std::string_view option, bool needed) {
    Indices found;
    for (const std::string& wanted : names) {
      const auto at = index.find(wanted);
      if (at) found.push_back(*at);
      if (!at && needed && !wanted.empty() && wanted != "none")
        fail("there is no column ", quote(wanted), ", which is needed as ", option, ".");
    }
    return found;
  };
  DataOptions wanted = options_;
  Names ids = index.names_in(options_.id), texts = index.names_in(options_.text);
  if (!is_training() && layout_.header.empty()) {
    renumber_without_targets(
        wanted.target, {&wanted.features, &wanted.time, &wanted.categories, &wanted.future, &ids, &texts},
        layout_.width());
  }
  for (const std::size_t i : named(wanted.categories, "--categories", is_training()))
    roles_.categorical[i] = true;
  roles_.targets = claim(named(wanted.target, "--target", is_training()));
  roles_.time = claim(named(wanted.time, "--time", is_training()));
  // One sequence needs no id to be predicted from, but a part of an id would merge sequences.
  roles_.ids = named(ids, "--id", is_training());
  if (!roles_.ids.empty()) roles_.ids = claim(named(ids, "--id", true));
  roles_.texts = claim(named(texts, "--text", true));
  claim(named(wanted.ignore, "--ignore", is_training()));

  // The past of a target is an input to its forecast anyway.
  std::vector<bool> is_taken = as_flags(roles_.targets, layout_.width());
  roles_.future = named(wanted.future, "--future", true);
  for (const std::size_t i : roles_.future) {
    if (!free_[i]) fail("--future names ", name(i), ", which is no input.");
  }
  for (const std::size_t i : claim(named(wanted.features, "--features", true))) {
    if (!is_taken[i]) roles_.inputs.push_back(i);
  }
  is_taken = as_flags(roles_.inputs, layout_.width());
  for (const std::size_t i : claim(roles_.future)) {
    if (!is_taken[i]) roles_.inputs.push_back(i);
    is_taken[i] = true;
  }
}

void RoleInference::find_id() {
  const Indices found = free_columns([&](std::size_t i) {
    return is_id_name(layout_.names[i]) && column(i).filled > 0 && column(i).whole && repeats(i) &&
           column(i).runs > 1;
  });
  if (found.empty()) {
    find_id_by_counter();
    return;
  }
  // Of a subject and a recording, the sequence is the one that changes more often.
  roles_.ids = claim(
      {*std::ranges::max_element(found, [&](auto a, auto b) { return column(a).runs < column(b).runs; })});
}

/// Whatever its name, a column is the id if a count of steps starts over as often as it takes a new value.
/// Parts of a date do that too, so they must be ruled out by their names or by a target.
void RoleInference::find_id_by_counter() {
  if ((layout_.header.empty() && roles_.targets.empty()) || !free_of_kind(ColumnKind::date).empty()) return;
  for (std::size_t counter = 0; counter < layout_.width(); ++counter) {
    const ColumnProfile& steps = column(counter);
    const bool starts_over = steps.whole && steps.falls > 0 &&
                             steps.unit_rises + steps.falls + 1 == profile_.rows &&
                             steps.unit_rises > steps.falls && (steps.min == 0 || steps.min == 1);
    if (!starts_over || time_part_of(layout_.names[counter]) != TimePart::none) continue;
    const Indices found = free_columns([&](std::size_t i) {
      const ColumnProfile& known = column(i);
      return known.whole && known.runs == steps.falls + 1 &&
             (!known.all_listed || known.runs == static_cast<std::size_t>(known.distinct.size())) &&
             !is_time_name(layout_.names[i]) && !is_label_name(layout_.names[i]);
    });
    if (found.empty()) continue;
    roles_.ids = claim({found[0]});
    file_.warn(0, "rows form sequences by ", name(found[0]), ", as ", name(counter),
               " starts over with each. --id names another column, or none.");
    return;
  }
}

std::string_view RoleInference::reason_to_drop(std::size_t i, std::size_t numeric_columns) const {
  const ColumnProfile& known = column(i);
  const std::string& title = layout_.names[i];
  if (known.kind == ColumnKind::empty) return "has no values";
  if (is_label_name(title) || profile_.rows < 3 || roles_.categorical[i]) return {};
  if (known.kind == ColumnKind::category && known.distinct.size() == 1) return "holds one word throughout";
  const bool rises_by_one = known.unit_rises + 1 == profile_.rows && (known.first == 0 || known.first == 1);
  const bool counts = known.kind == ColumnKind::number && known.whole && numeric_columns > 1 &&
                      ((rises_by_one && (profile_.rows > 9 || !layout_.header.empty())) ||
                       (is_counter_name(title) && !repeats(i)));
  if (counts) return "counts the rows";
  return is_id_name(title) && known.whole && !repeats(i) ? "names the rows" : "";
}

void RoleInference::drop_idle_columns() {
  const std::size_t numeric_columns =
      free_of_kind(ColumnKind::number).size() + free_of_kind(ColumnKind::text).size() + roles_.targets.size();
  const bool is_padded = options_.format == "ucr" || (layout_.header.empty() && layout_.width() > 20);
  for (std::size_t i = 0; i < free_.size(); ++i) {
    const std::string_view reason = free_[i] ? reason_to_drop(i, numeric_columns) : "";
    const bool is_empty = column(i).kind == ColumnKind::empty;
    if (reason.empty() || (is_padded && (i > 0 || !is_empty || options_.format == "ucr"))) continue;
    if (is_empty && is_target_name(layout_.names[i]) && is_training() && roles_.targets.empty())
      fail("column ", name(i), " has no values. Name the column to predict with --target.");
    leave_out(i, concat(reason, ", so it is left out."));
  }
}

/// Where a row is a whole sequence, ids group nothing, and are kept for the predictions. That holds under
/// --id none too, which is what models store.
void RoleInference::claim_row_names() {
  roles_.row_names = std::exchange(roles_.ids, {});
  if (!options_.id.empty() && !roles_.row_names.empty()) return;
  const bool may_repeat = !is_training() && !options_.text.empty();  // otherwise they might be the labels
  const auto names_rows = [&](std::size_t i) {
    return is_id_name(layout_.names[i]) && column(i).filled > 0 && column(i).whole &&
           (may_repeat || !repeats(i));
  };
  for (const std::size_t i : claim(free_columns(names_rows))) roles_.row_names.push_back(i);
  for (const auto& [i, reason] : left_out_) {
    if (names_rows(i)) roles_.row_names.push_back(i);
  }
  std::erase_if(left_out_, [&](const auto& entry) { return names_rows(entry.first); });
  std::ranges::sort(roles_.row_names);
}

void RoleInference::assign_numeric_targets() {
  if (options_.target.empty()) {
    if (roles_.task == TaskKind::forecast) require_steps_in_rows();
    roles_.targets = free_targets();
    // Beside an x, a y is no more a target of a forecast than the x is.
    if (roles_.task == TaskKind::forecast && !roles_.targets.empty() && ColumnIndex(layout_).find("x"))
      roles_.targets.clear();
    if (roles_.targets.empty() && roles_.task == TaskKind::forecast) {
      roles_.targets = free_columns([&](std::size_t i) {
        return (column(i).kind == ColumnKind::number || column(i).kind == ColumnKind::mixed) &&
               !roles_.categorical[i];
      });
    }
    if (roles_.targets.empty() && (is_training() || roles_.task == TaskKind::forecast)) {
      fail(roles_.task == TaskKind::forecast ? "there is no column of numbers to forecast."
                                             : "name the column to predict with --target.");
    }
    claim(roles_.targets);
  }
  for (const std::size_t i : roles_.targets) {
    if (column(i).kind == ColumnKind::empty && is_training()) fail("the target ", name(i), " has no values.");
    require_numbers(i);
    roles_.categorical[i] = false;
  }
  if (!roles_.texts.empty())
    fail("--text is for --task classify: predicting numbers from text is not supported.");
  roles_.sequence_per_row = options_.format == "ucr";
  if (roles_.sequence_per_row) claim_row_names();
}

void RoleInference::assign_series_rows() {
  roles_.task = TaskKind::forecast;
  roles_.sequence_per_row = true;
  if (!roles_.targets.empty() || !roles_.future.empty() || !roles_.time.empty())
    fail("with a series a row, --target, --future and --time have no columns to name.");
  if (const Indices dates = free_of_kind(ColumnKind::date); !dates.empty()) {
    fail("column ", name(dates[0]),
         " holds dates, as if each row were a step. If so, pass --format table; if each row is a series, "
         "pass it to --ignore.");
  }
  Indices steps = roles_.inputs.empty() ? step_columns() : roles_.inputs;
  if (roles_.ids.empty() && options_.id != "none") {
    if (const auto found = series_names(roles_.inputs.empty() ? steps : Indices()))
      roles_.ids = claim({*found});
  }
  if (roles_.inputs.empty() && steps.size() * 2 < free_of_kind(ColumnKind::number).size()) {
    // Names such as Jan, Feb, Mar don't count.
    steps = free_columns([&](std::size_t i) { return column(i).numbers * 2 >= column(i).filled; });
  } else if (roles_.inputs.empty() && !steps.empty() && !is_date(layout_.names[steps[0]])) {
    const auto earlier = [&](auto a, auto b) {
      return split_number(layout_.names[a]) < split_number(layout_.names[b]);
    };
    if (!std::ranges::is_sorted(steps, earlier)) {
      std::ranges::sort(steps, earlier);
      file_.warn(0, "the steps are sorted by their numbers, from ", name(steps[0]),
                 ". --features gives another order.");
    }
  }
  if (steps.empty()) fail("there is no column of numbers to forecast.");
  roles_.inputs = claim(steps);
  for (const std::size_t i : steps) require_numbers(i);
  for (const std::size_t i : free_columns([](std::size_t) { return true; }))
    leave_out(i, "is no step of its row's series, so it is left out.");
  if (options_.format.empty() && profile_.rows > steps.size() * 20)
    file_.warn(0, "each row is read as a series. If each is a step, pass --format table.");
}

void RoleInference::require_numbers(std::size_t i) const {
  const ColumnProfile& known = column(i);
  if (known.too_large.count > 0 &&
      (known.numbers == 0 || known.too_large.count > std::max<std::size_t>(2, known.filled / 20))) {
    fail_at(file_.name(), known.too_large.line, quote(known.too_large.example), " in column ", name(i),
            " is past the limit of 3e38. Scale the column, or pass --missing, --categories or --ignore.");
  }
  if (known.kind == ColumnKind::number || known.kind == ColumnKind::empty) return;
  // In a few rows to predict from, one stray cell can be the majority.
  if (!is_training() && known.numbers > 0 && known.others.count <= 2) return;
  fail_at(file_.name(), known.others.line, "column ", name(i), " should hold numbers, but has ",
          counted(known.filled - known.numbers, "other cell"),
          known.others.count > 0 ? ", such as " + quote(known.others.example) : "",
          ". Pass --missing for a spelling of no value, --categories, or --ignore.");
}

void RoleInference::assign_inputs() {
  constexpr int usual_categories = 100;
  bool has_text = false;
  for (const std::size_t i : free_columns([&](std::size_t) { return options_.features.empty(); })) {
    const ColumnKind kind = column(i).kind;
    const bool is_category = kind == ColumnKind::category && repeats(i) && !roles_.sequence_per_row;
    if (kind == ColumnKind::number || kind == ColumnKind::mixed || kind == ColumnKind::empty ||
        roles_.categorical[i] || (is_category && column(i).distinct.size() <= usual_categories)) {
      roles_.inputs.push_back(i);
    } else if (is_category) {
      leave_out(i, concat("has more than ", usual_categories,
                          " categories, so it is left out. --categories reads it."));
    } else {
      has_text |= column(i).has_phrases();
      leave_out(i, concat("holds ", kind == ColumnKind::date || kind == ColumnKind::clock ? "times" : "text",
                          ", so it is left out."));
    }
  }
  if (options_.features.empty()) std::ranges::sort(roles_.inputs);
  for (const std::size_t i : roles_.inputs) {
    // Too many distinct words are categories all the same, and get that limit's error when they are read.
    const bool holds_words = column(i).kind == ColumnKind::category ||
                             (column(i).kind == ColumnKind::text && !column(i).has_phrases());
    if (holds_words && !roles_.sequence_per_row) roles_.categorical[i] = true;
    if (!roles_.categorical[i]) require_numbers(i);
    if (roles_.categorical[i] && column(i).numbers * 2 > column(i).filled && options_.categories.empty()) {
      file_.warn(column(i).others.line, "column ", name(i),
                 " is read as categories because of cells such as ", quote(column(i).others.example),
                 ". If that means no value, pass --missing.");
    }
  }
  if (roles_.inputs.empty() && roles_.task != TaskKind::forecast) {
    fail(has_text ? "no column is left as input: predicting numbers or steps from text is not supported."
                  : "no column is left as input.");
  }
}

}  // namespace trainer::internal
