#include "narrowing.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "input_file.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

bool blurs(double before, double after, double offset) {
  const double stored = double{to_float(after - offset)} - to_float(before - offset);
  return std::abs(stored - (after - before)) * 16 > std::abs(after - before);
}

}  // namespace

float Narrowing::narrow(double value, std::size_t column, std::size_t sequence) {
  // A sequence's first value is compared with the sequence before it, as it may have no other.
  const std::size_t width = columns_.size(), slot = sequence * width + column;
  while (previous_.size() <= slot) previous_.push_back(previous_[previous_.size() - width]);
  const double before = std::exchange(previous_[slot], value);

  Record& record = columns_[column];
  if (std::abs(value) > std::abs(record.largest)) record.largest = value;
  // 0.3 and 0.30000000000000004 are one number.
  if (std::abs(value - before) > std::abs(value) * 4 * std::numeric_limits<double>::epsilon()) {
    ++record.changes;
    if (blurs(before, value, record.offset) && record.blurred++ == 0) record.first_blurred = value;
    if (record.first_blurred) record.blurred_around_first += blurs(before, value, *record.first_blurred);
  }
  return to_float(value - record.offset);
}

bool Narrowing::should_centre() const {
  return std::ranges::any_of(columns_, [](const Record& record) { return record.should_centre(); });
}

void Narrowing::centre() {
  Narrowing centred(columns_.size());
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].should_centre()) centred.columns_[i].offset = columns_[i].first_blurred.value_or(0);
  }
  *this = std::move(centred);
}

void Narrowing::finish(Table& table, bool is_forecast, const std::string& file,
                       std::vector<std::string>& warnings) const {
  for (std::size_t i = 0, warned = 0; i < columns_.size(); ++i) {
    const Record& record = columns_[i];
    table.columns[i].offset = record.offset;
    const double size = std::abs(record.largest);
    const bool fits =
        size <= std::numeric_limits<float>::max() && (size == 0 || size >= std::numeric_limits<float>::min());
    if (fits && !record.is_blurred()) continue;
    const std::string column = concat("column ", quote(table.columns[i].name));
    if (!fits) {
      fail_at(file, 0, column, " holds ", format_number(record.largest),
              ", and the limits of a number are 1e-38 and 3e38. Scale the column, or pass --missing if that "
              "means no value.");
    }
    const std::string finding =
        concat(column, " has changes too small for the seven digits that are kept (", record.blurred, " of ",
               record.changes, ", the first at ", format_number(record.first_blurred.value_or(0)),
               "). Subtract each series' level from it, or round it.");
    if (is_forecast && record.blurred * 4 > record.changes) fail_at(file, 0, finding);
    if (warned++ < 20) warnings.push_back(concat(file, ": ", finding));
  }
}

}  // namespace trainer::internal
