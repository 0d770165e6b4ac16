#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "table/roles.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

/// Hands out roles to a table's columns, one after the other: first what the options name, then the sequence
/// and the time, then the task and its targets. What is left becomes input.
class RoleInference {
 public:
  RoleInference(TextFile& file, const Layout& layout, const Profile& profile, const DataOptions& options,
                Labels labels);

  /// Follows the options, infers the rest, and warns of each column that it leaves out unasked.
  Roles run();

 private:
  const ColumnProfile& column(std::size_t i) const { return profile_.columns[i]; }
  std::string name(std::size_t i) const;
  std::string names(const Indices& columns) const;
  [[noreturn]] void fail(const auto&... message) const {
    file_.refuse(message..., " The columns are ", quote_list(layout_.names), ".");
  }
  bool is_training() const { return labels_ == Labels::required; }

  Indices free_columns(const auto& suits) const {
    Indices found;
    for (std::size_t i = 0; i < free_.size(); ++i) {
      if (free_[i] && suits(i)) found.push_back(i);
    }
    return found;
  }
  Indices free_of_kind(ColumnKind kind) const;
  /// Those with a name such as "target".
  Indices free_targets() const;
  Indices claim(Indices columns);
  /// Takes a column out, with a warning that gives the reason unless it turns out to name the rows.
  void leave_out(std::size_t i, std::string reason);
  /// Whether its values occur twice on average.
  bool repeats(std::size_t i) const;
  /// How often the sequence changes from one row to the next, at least.
  std::size_t sequence_runs() const;

  // roles.cpp: what all tasks share, and the roles of forecasts and regressions
  void claim_named();
  void find_id();
  void find_id_by_counter();
  std::string_view reason_to_drop(std::size_t i, std::size_t numeric_columns) const;
  void drop_idle_columns();
  void claim_row_names();
  void assign_numeric_targets();
  void assign_series_rows();
  void assign_inputs();
  void require_numbers(std::size_t i) const;

  // task_inference.cpp
  bool asks_for_forecast() const;
  /// The largest set of columns with names such as d_1, d_2, d_3, or with dates as names, in the order of the
  /// file.
  Indices step_columns() const;
  /// The column that has another name for each row, outside the steps.
  std::optional<std::size_t> series_names(const Indices& steps) const;
  bool may_have_series_in_rows(const Indices& steps) const;
  bool has_series_in_rows() const;
  /// Stops if a table to forecast could as well have a series a row.
  void require_steps_in_rows() const;
  TaskKind infer_task() const;

  // class_roles.cpp
  /// The column of classes: the named one, one with a telling name, or the only one that could be.
  std::optional<std::size_t> find_labels() const;
  /// The label of a row that is a whole sequence: first as in UCR tables, or last.
  std::optional<std::size_t> label_at_an_end() const;
  bool are_classes(std::optional<std::size_t> i) const;
  /// Whether a column changes no more often than the sequence does.
  bool suits_sequences(std::size_t i) const;
  /// Whether the columns have no names, or names such as t1, t2, t3.
  bool has_numbered_columns() const;
  /// The columns of text that --features names, or else the one with the most words.
  Indices find_texts() const;
  void assign_classification();
  void assign_texts();
  void refuse_scores(std::size_t label) const;

  TextFile& file_;
  const Layout& layout_;
  const Profile& profile_;
  const DataOptions& options_;
  Labels labels_;
  std::vector<bool> free_;  ///< Columns without a role so far.
  std::vector<std::pair<std::size_t, std::string>> left_out_;
  Roles roles_;
};

}  // namespace trainer::internal
