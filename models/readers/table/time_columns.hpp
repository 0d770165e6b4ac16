#pragma once

#include <optional>
#include <vector>

#include <trainer/sequence_data.hpp>

#include "table/names.hpp"
#include "table/profile.hpp"

namespace trainer::internal {

/// The columns, among those that are `free`, that tell a row's time: a date, perhaps with a time of day;
/// year, month, day and so on; or rising or falling numbers under a name such as "time". Those may start over
/// at each of the `restarts`, where the sequence changes.
std::vector<std::size_t> find_time_columns(const Layout& layout, const Profile& profile,
                                           const std::vector<bool>& free, std::size_t restarts);

/// Puts a row's time together from its time columns.
class TimeReader {
 public:
  TimeReader(TextFile& file, const Layout& layout, const Profile& profile,
             const std::vector<std::size_t>& columns);

  /// Whether times are seconds since 1970, rather than plain numbers.
  bool gives_dates() const { return dates_; }
  std::optional<Date> read(const Cells& cells) const;

 private:
  enum class Form { written, clock, number, part, serial, unix_time, digits };

  struct Source {
    std::size_t column;
    Form form;
    TimePart part = TimePart::none;
    DateOrder order = DateOrder::day_first;
    char decimal = '.';
    double scale = 1;  ///< Units a second.
  };

  std::vector<Source> sources_;
  bool dates_ = false;
};

/// The times of a series a row, if all these names of its columns are dates or years; otherwise none.
Timeline times_in_names(const TextFile& file, const std::vector<std::string>& names,
                        const DataOptions& options);

}  // namespace trainer::internal
