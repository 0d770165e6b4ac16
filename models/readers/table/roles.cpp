#include "table/roles.hpp"

#include "table/names.hpp"
#include "table/time_columns.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

using Indices = std::vector<std::size_t>;

class RoleInference {
 public:
  RoleInference(TextFile& file, const Layout& layout, const Profile& profile, const DataOptions& options,
                Labels labels)
      : file_(file),
        layout_(layout),
        profile_(profile),
        options_(options),
        labels_(labels),
        free_(layout.width(), true) {}

  Roles run() {
    roles_.task = options_.task;
    roles_.categorical.resize(layout_.width());
    claim_named();
    if (options_.format != "ucr" && !roles_.text) {
      if (options_.id.empty()) find_id();
      const std::size_t restarts = roles_.id ? column(*roles_.id).runs : 0;
      if (options_.time.empty()) roles_.time = claim(find_time_columns(layout_, profile_, free_, restarts));
    }
    if (options_.features.empty()) drop_idle_columns();
    if (roles_.task.empty()) roles_.task = infer_task();
    if (roles_.task == "classify") {
      cast_classification();
    } else {
      cast_numeric_targets();
    }
    if (!roles_.text) cast_inputs();
    return std::move(roles_);
  }

 private:
  const ColumnProfile& column(std::size_t i) const { return profile_.columns[i]; }
  std::string name(std::size_t i) const { return quote(layout_.names[i]); }
  [[noreturn]] void fail(std::string_view message) const {
    fail_at(file_.name(), 0, concat(message, " The columns are ", quote_list(layout_.names), "."));
  }

  template <class Predicate>
  Indices free_columns(Predicate suits) const {
    Indices found;
    for (std::size_t i = 0; i < free_.size(); ++i) {
      if (free_[i] && suits(i)) found.push_back(i);
    }
    return found;
  }
  Indices free_of_kind(ColumnKind kind) const {
    return free_columns([&](std::size_t i) { return column(i).kind == kind && !roles_.categorical[i]; });
  }
  Indices claim(Indices columns) {
    for (const std::size_t i : columns) free_[i] = false;
    return columns;
  }

  Indices named(const std::vector<std::string>& names, std::string_view option, bool needed = true) const {
    Indices found;
    for (const std::string& wanted : names) {
      const auto index = find_column(layout_, wanted);
      if (index) found.push_back(*index);
      if (!index && needed && !wanted.empty() && wanted != "none") {
        fail(concat("there is no column ", quote(wanted), ", which is needed as ", option, "."));
      }
    }
    return found;
  }

  void claim_named() {
    const bool training = labels_ == Labels::required;
    DataOptions wanted = options_;
    if (!training && layout_.header.empty()) number_without_targets(wanted);
    for (const std::size_t i : named(wanted.categories, "--categories", training))
      roles_.categorical[i] = true;
    roles_.targets = claim(named(wanted.target, "--target", training));
    roles_.time = claim(named(wanted.time, "--time", training));
    for (const std::size_t i : claim(named({wanted.id}, "--id", training))) roles_.id = i;
    for (const std::size_t i : claim(named({wanted.text}, "--text"))) roles_.text = i;
    claim(named(wanted.ignore, "--ignore", training));
    for (const std::size_t i : named(wanted.features, "--features")) {
      // The past of a target is an input to its forecast anyway.
      if (std::count(roles_.targets.begin(), roles_.targets.end(), i) == 0) roles_.inputs.push_back(i);
      free_[i] = false;
    }
  }

  /// Where columns go by number and the targets' are absent, the others have moved up.
  void number_without_targets(DataOptions& wanted) const {
    std::vector<std::string*> others;
    for (auto* names : {&wanted.features, &wanted.time, &wanted.categories}) {
      for (std::string& name : *names) others.push_back(&name);
    }
    others.insert(others.end(), {&wanted.id, &wanted.text});
    const auto number = [](const std::string& name) {
      return static_cast<std::size_t>(parse_digits(name).value_or(0));
    };
    const auto is_beyond = [&](const std::string* name) { return number(*name) > layout_.width(); };
    if (std::none_of(others.begin(), others.end(), is_beyond)) return;
    for (std::string* name : others) {
      const auto before = std::count_if(
          wanted.target.begin(), wanted.target.end(),
          [&](const std::string& target) { return number(target) > 0 && number(target) < number(*name); });
      if (before > 0) *name = concat(number(*name) - before);
    }
    wanted.target = {"none"};
  }

  bool repeats(std::size_t i) const {
    return (column(i).all_listed ? column(i).distinct.size() : column(i).runs) * 2 <= profile_.rows;
  }

  void find_id() {
    const Indices found = free_columns([&](std::size_t i) {
      return is_id_name(layout_.names[i]) && column(i).filled > 0 && column(i).whole && repeats(i) &&
             column(i).runs > 1;
    });
    if (found.empty()) return;
    // Of a subject and a recording, the sequence is the one that changes more often.
    roles_.id = *std::max_element(found.begin(), found.end(),
                                  [&](auto a, auto b) { return column(a).runs < column(b).runs; });
    free_[*roles_.id] = false;
  }

  std::string_view reason_to_drop(std::size_t i) const {
    const ColumnProfile& known = column(i);
    const std::string& title = layout_.names[i];
    if (known.kind == ColumnKind::empty) return "has no values";
    if (is_label_name(title) || profile_.rows < 3) return {};
    if (known.kind == ColumnKind::category && known.distinct.size() == 1 && !roles_.categorical[i])
      return "holds one word throughout";
    const bool rises_by_one = known.unit_rises + 1 == profile_.rows && (known.first == 0 || known.first == 1);
    const bool counts = known.kind == ColumnKind::number && known.whole && free_of_numbers_ > 1 &&
                        ((rises_by_one && (profile_.rows > 9 || !layout_.header.empty())) ||
                         (is_counter_name(title) && !repeats(i)));
    if (counts) return "counts the rows";
    return is_id_name(title) && known.whole && !repeats(i) ? "names the rows" : "";
  }

  void drop_idle_columns() {
    free_of_numbers_ = free_of_kind(ColumnKind::number).size() + free_of_kind(ColumnKind::text).size() +
                       roles_.targets.size();
    const bool is_padded = options_.format == "ucr" || (layout_.header.empty() && layout_.width() > 20);
    for (const std::size_t i : free_columns([&](std::size_t i) { return !reason_to_drop(i).empty(); })) {
      const bool is_empty = column(i).kind == ColumnKind::empty;
      if (is_padded && (i > 0 || !is_empty || options_.format == "ucr")) continue;
      free_[i] = false;
      if (is_empty && (i >= layout_.header.size() || layout_.header[i].empty())) continue;
      if (is_empty && is_target_name(layout_.names[i]) && labels_ == Labels::required &&
          roles_.targets.empty()) {
        fail(concat("column ", name(i), " has no values. Name the column to predict with --target."));
      }
      file_.warn(0, concat("column ", name(i), " ", reason_to_drop(i), ", so it is left out."));
    }
  }

  /// The column of classes: the named one, one with a telling name, or the only one that could be.
  std::optional<std::size_t> find_labels() const {
    if (!options_.target.empty())
      return roles_.targets.empty() ? std::nullopt : std::optional(roles_.targets[0]);
    const auto is_discrete = [&](std::size_t i) {
      return column(i).whole && column(i).kind != ColumnKind::text;
    };
    Indices found =
        free_columns([&](std::size_t i) { return is_label_name(layout_.names[i]) && is_discrete(i); });
    if (found.size() > 1)
      std::erase_if(found, [&](std::size_t i) { return name_key(layout_.names[i]) == "y"; });
    if (found.empty())
      found = free_columns([&](std::size_t i) { return column(i).could_be_labels() && suits_sequences(i); });
    if (found.size() > 1)
      std::erase_if(found, [&](std::size_t i) { return column(i).kind != ColumnKind::category; });
    return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
  }

  bool suits_sequences(std::size_t i) const {
    return !roles_.id || column(i).runs <= column(*roles_.id).runs;
  }

  std::optional<std::size_t> find_text() const {
    const auto is_words = [&](std::size_t i) { return column(i).others.count * 2 > profile_.rows; };
    Indices found = roles_.inputs;
    if (found.size() != 1 || column(found[0]).numbers * 2 > profile_.rows || roles_.id) {
      found = free_columns([&](std::size_t i) {
        return options_.features.empty() && is_words(i) &&
               (column(i).kind == ColumnKind::text || is_text_name(layout_.names[i]));
      });
    }
    if (found.empty() && options_.features.empty() && !layout_.has_values() && roles_.task == "classify")
      found = free_columns(is_words);
    if (found.empty()) return std::nullopt;
    const auto weight = [&](std::size_t i) { return std::pair(column(i).words, column(i).distinct.size()); };
    return *std::max_element(found.begin(), found.end(),
                             [&](auto a, auto b) { return weight(a) < weight(b); });
  }

  /// The label of a row that is a whole sequence: first as in UCR tables, or last.
  std::optional<std::size_t> label_at_an_end() const {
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

  /// Whether the columns have no names, or names such as t1, t2, t3.
  bool has_numbered_columns() const {
    const auto numbered = std::count_if(layout_.names.begin(), layout_.names.end(),
                                        [](const std::string& name) { return is_digit(name.back()); });
    return numbered >= 8 && numbered + 3 >= std::ssize(layout_.names);
  }

  bool are_classes(std::optional<std::size_t> i) const {
    return i && (column(*i).kind == ColumnKind::category || column(*i).could_be_labels());
  }

  std::string infer_task() const {
    if (options_.horizon > 0) return "forecast";
    if (options_.format == "ucr" || roles_.text || !layout_.has_values()) return "classify";
    const auto labels = find_labels();
    if (find_text() &&
        (are_classes(labels) || free_of_kind(ColumnKind::number).size() + roles_.targets.size() <= 1) &&
        (roles_.time.empty() ||
         (labels && are_classes(labels) &&
          (is_label_name(layout_.names[*labels]) || column(*labels).kind == ColumnKind::category)))) {
      return "classify";
    }
    if (roles_.id && labels && are_classes(labels) &&
        (suits_sequences(*labels) || column(*labels).kind == ColumnKind::category))
      return "classify";
    if (!roles_.id && roles_.time.empty() && has_numbered_columns() && are_classes(label_at_an_end()))
      return "classify";
    if (!roles_.targets.empty() && column(roles_.targets[0]).kind == ColumnKind::category) return "classify";

    Indices targets = roles_.targets;
    if (targets.empty())
      targets = free_columns([&](std::size_t i) { return is_target_name(layout_.names[i]); });
    const bool has_inputs = !roles_.inputs.empty() ||
                            free_of_kind(ColumnKind::number).size() > (roles_.targets.empty() ? 1U : 0U);
    const bool has_dates =
        !roles_.time.empty() && (roles_.time.size() > 1 || column(roles_.time[0]).kind == ColumnKind::date);
    if (targets.empty() || !has_inputs) return "forecast";
    if (roles_.id && suits_sequences(targets[0]) && column(*roles_.id).runs < profile_.rows) return "regress";
    if (has_dates) return "forecast";
    const bool regress = roles_.time.empty() || is_target_name(layout_.names[targets[0]]);
    file_.warn(
        0, regress ? "the task is taken to be regress. To predict the target's future, pass --task forecast."
                   : "the task is taken to be forecast. To predict the target from the other columns, pass "
                     "--task regress.");
    return regress ? "regress" : "forecast";
  }

  void cast_classification() {
    if (roles_.targets.size() > 1) fail("classification takes one --target.");
    if (!roles_.text && options_.format != "ucr" && (!roles_.id || free_of_kind(ColumnKind::number).empty()))
      roles_.text = find_text();
    if (roles_.text) {
      free_[*roles_.text] = false;
      roles_.inputs.clear();
      roles_.time.clear();
      roles_.id.reset();
    }
    // Prediction for one sequence needs no id column.
    const bool is_long =
        roles_.id || (labels_ == Labels::optional && !options_.id.empty() && options_.id != "none");
    roles_.sequence_per_row = !roles_.text && !is_long;
    if (roles_.sequence_per_row && options_.format != "ucr" && !has_numbered_columns()) {
      fail(
          "nothing says which rows form a sequence. Name the column that does with --id, or pass --format "
          "ucr if "
          "each row is a whole sequence.");
    }
    auto label = roles_.sequence_per_row ? label_at_an_end() : find_labels();
    if (!label && roles_.sequence_per_row && labels_ == Labels::required && free_[0] && column(0).whole)
      label = 0;
    if (!label && roles_.text && options_.target.empty()) {
      const Indices rest = free_columns([&](std::size_t i) { return column(i).filled > 0; });
      if (rest.size() == 1) label = rest[0];
    }
    if (!label && labels_ == Labels::required)
      fail("it is not clear which column holds the classes. Name it with --target.");
    if (label) roles_.targets = claim({*label});
    if (roles_.sequence_per_row) roles_.time.clear();
  }

  void cast_numeric_targets() {
    if (options_.target.empty()) {
      roles_.targets = free_columns([&](std::size_t i) { return is_target_name(layout_.names[i]); });
      // Beside an x, a y is no more a target of a forecast than the x is.
      if (roles_.task == "forecast" && find_column(layout_, "x")) roles_.targets.clear();
      if (roles_.targets.empty() && roles_.task == "forecast") {
        roles_.targets = free_columns([&](std::size_t i) {
          return (column(i).kind == ColumnKind::number || column(i).kind == ColumnKind::mixed) &&
                 !roles_.categorical[i];
        });
      }
      if (roles_.targets.empty() && (labels_ == Labels::required || roles_.task == "forecast")) {
        fail(roles_.task == "forecast" ? "there is no column of numbers to forecast."
                                       : "name the column to predict with --target.");
      }
      claim(roles_.targets);
    }
    for (const std::size_t i : roles_.targets) {
      if (column(i).kind == ColumnKind::empty && labels_ == Labels::required)
        fail(concat("the target ", name(i), " has no values."));
      require_numbers(i);
    }
    roles_.sequence_per_row = options_.format == "ucr";
  }

  void require_numbers(std::size_t i) const {
    const ColumnProfile& known = column(i);
    if (known.kind == ColumnKind::number || known.kind == ColumnKind::empty) return;
    // In a few rows to predict from, one stray cell can be the majority.
    if (labels_ == Labels::optional && known.numbers > 0 && known.others.count <= 2) return;
    fail_at(file_.name(), known.others.line,
            concat("column ", name(i), " should hold numbers, but has ",
                   counted(known.filled - known.numbers, "other cell"),
                   known.others.count > 0 ? ", such as " + quote(known.others.example) : "",
                   ". Pass --missing for a spelling of no value, --categories, or --ignore."));
  }

  void cast_inputs() {
    for (const std::size_t i : free_columns([&](std::size_t) { return options_.features.empty(); })) {
      const ColumnKind kind = column(i).kind;
      const bool is_few = kind == ColumnKind::category && column(i).distinct.size() <= 100 && repeats(i) &&
                          !roles_.sequence_per_row;
      if (kind == ColumnKind::number || kind == ColumnKind::mixed || kind == ColumnKind::empty || is_few ||
          roles_.categorical[i]) {
        roles_.inputs.push_back(i);
      } else {
        file_.warn(0, concat("column ", name(i), " holds ",
                             kind == ColumnKind::date || kind == ColumnKind::clock ? "times" : "text",
                             ", so it is left out."));
      }
    }
    for (const std::size_t i : roles_.inputs) {
      if (column(i).kind == ColumnKind::category && !roles_.sequence_per_row) roles_.categorical[i] = true;
      if (!roles_.categorical[i]) require_numbers(i);
      if (roles_.categorical[i] && column(i).numbers * 2 > column(i).filled && options_.categories.empty()) {
        file_.warn(column(i).others.line,
                   concat("column ", name(i), " is read as categories because of cells such as ",
                          quote(column(i).others.example), ". If that means no value, pass --missing."));
      }
    }
    if (roles_.inputs.empty() && roles_.task != "forecast") fail("no column is left as input.");
  }

  TextFile& file_;
  const Layout& layout_;
  const Profile& profile_;
  const DataOptions& options_;
  Labels labels_;
  std::vector<bool> free_;  ///< Columns without a role so far.
  std::size_t free_of_numbers_ = 0;
  Roles roles_;
};

}  // namespace

std::optional<std::size_t> find_column(const Layout& layout, std::string_view name) {
  const std::vector<std::string>& names = layout.names;
  const auto number = static_cast<std::size_t>(parse_digits(name).value_or(0));
  if (name.empty()) return std::nullopt;
  auto found = layout.header.empty() ? names.end() : std::find(names.begin(), names.end(), name);
  if (found == names.end() && number >= 1 && number <= names.size()) return number - 1;
  const std::string key = name_key(name);
  const auto same_key = [&](std::string_view other) { return name_key(other) == key; };
  const auto same_but_for_unit = [&](std::string_view other) {
    return same_key(other.substr(0, other.find_first_of("([")));
  };
  if (found == names.end() && std::count_if(names.begin(), names.end(), same_key) == 1) {
    found = std::find_if(names.begin(), names.end(), same_key);
  }
  if (found == names.end() && std::count_if(names.begin(), names.end(), same_but_for_unit) == 1) {
    found = std::find_if(names.begin(), names.end(), same_but_for_unit);
  }
  return found == names.end() ? std::nullopt : std::optional<std::size_t>(found - names.begin());
}

Roles assign_roles(TextFile& file, const Layout& layout, const Profile& profile, const DataOptions& options,
                   Labels labels) {
  return RoleInference(file, layout, profile, options, labels).run();
}

}  // namespace trainer::internal
