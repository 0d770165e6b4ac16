#include "table/cells.hpp"

#include <cmath>

#include "readers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

CellReader::CellReader(TextFile& file, const Layout& layout, const Profile& profile, const Roles& roles,
                       const Indices& columns, const DataOptions& options, const std::string& steps_name)
    : file_(file),
      layout_(layout),
      profile_(profile),
      missing_(options.missing),
      reads_steps_(!steps_name.empty()) {
  if (reads_steps_) table_.columns.push_back({steps_name});
  for (const std::size_t column : columns) {
    const bool categorical = roles.categorical[column] && !reads_steps_;
    sources_.push_back(
        {column, categorical, categorical ? '.' : settle_decimal(file, layout, profile, column)});
    if (!reads_steps_) table_.columns.push_back({layout.names[column]});
  }
  narrowing_ = Narrowing(table_.width());
  table_.values.reserve(profile.rows * columns.size());
}

void CellReader::read(const Cells& cells, std::size_t line, std::size_t sequence) {
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    const std::string_view cell = cells[sources_[i].column];
    const std::size_t column = reads_steps_ ? 0 : i;
    if (sources_[i].categorical) {
      table_.values.push_back(category(cell, table_.columns[column], line));
    } else {
      const auto value = number(cell, sources_[i], line);
      table_.values.push_back(value ? narrowing_.narrow(*value, column, sequence) : NAN);
    }
  }
}

void CellReader::centre() {
  narrowing_.centre();
  table_.values.clear();
  for (Source& source : sources_) source.strays = {};
}

Table CellReader::finish(bool is_forecast, std::vector<std::string>& warnings) {
  for (std::size_t i = 0, warned = 0; i < sources_.size() && warned < 20; ++i) {
    const std::string name = quote(layout_.names[sources_[i].column]);
    const Tally& strays = sources_[i].strays;
    const std::string& unit = profile_.columns[sources_[i].column].unit;
    if (strays.count > 0) {
      file_.warn(
          strays.line, quote(strays.example), " in column ", name,
          parse_double(strays.example) ? " is past the limit of 3e38" : " is not a number like the others",
          ", and counts as missing (", counted(strays.count, "such cell"), ").");
    }
    if (!unit.empty() && !sources_[i].categorical)
      file_.warn(0, "column ", name, " is read without its unit ", quote(unit), ".");
    warned += strays.count > 0 || !unit.empty();
  }
  narrowing_.finish(table_, is_forecast, file_.name(), warnings);
  return std::move(table_);
}

std::optional<double> CellReader::number(std::string_view cell, Source& source, std::size_t line) const {
  if (missing_.matches(cell)) return std::nullopt;
  // A cell that reads only with the other mark, such as 1,5 among 2.5 and 3.5, is not ambiguous.
  const auto parsed = parse_with_either_mark(cell, source.decimal);
  if (!parsed || (!parsed->unit.empty() && parsed->unit != profile_.columns[source.column].unit)) {
    source.strays.add(line, cell);
    return std::nullopt;
  }
  return missing_.matches(parsed->value) ? std::nullopt : std::optional(parsed->value);
}

float CellReader::category(std::string_view cell, Column& column, std::size_t line) const {
  if (missing_.matches_label(cell)) return NAN;
  const int id = column.categories.add(canonical_label(cell));
  if (id >= data_limits::categories) {
    fail_at(file_.name(), line, "column ", quote(column.name), " has more than the limit of ",
            data_limits::categories, " categories. Leave it out with --ignore.");
  }
  return static_cast<float>(id);
}

}  // namespace trainer::internal
