#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <trainer/sequence_data.hpp>

#include "narrowing.hpp"
#include "table/roles.hpp"
#include "text/numbers.hpp"

namespace trainer::internal {

/// Reads some of each row's cells into a Table.
class CellReader {
 public:
  /// With a `steps_name`, the cells are successive steps of one column of that name.
  CellReader(TextFile& file, const Layout& layout, const Profile& profile, const Roles& roles,
             const Indices& columns, const DataOptions& options, const std::string& steps_name = "");

  void read(const Cells& cells, std::size_t line, std::size_t sequence);
  /// Whether all rows should be read again, after centre(). See Narrowing.
  bool should_centre() const { return narrowing_.should_centre(); }
  void centre();
  Table finish(bool is_forecast, std::vector<std::string>& warnings);

 private:
  struct Source {
    std::size_t column;
    bool categorical;
    char decimal;
    Tally strays;
  };

  std::optional<double> number(std::string_view cell, Source& source, std::size_t line) const;
  float category(std::string_view cell, Column& column, std::size_t line) const;

  TextFile& file_;
  const Layout& layout_;
  const Profile& profile_;
  MissingValues missing_;
  bool reads_steps_;
  std::vector<Source> sources_;
  Narrowing narrowing_;
  Table table_;
};

}  // namespace trainer::internal
