#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// What the names of columns suggest.
namespace trainer::internal {

/// A name in lower case, without blanks and punctuation, for comparing.
std::string name_key(std::string_view name);

/// "d_12" as "d_" and 12.
std::pair<std::string_view, std::optional<std::int64_t>> split_number(std::string_view name);
/// The names in an option such as --id store,item.
std::vector<std::string> comma_separated(std::string_view names);

bool is_label_name(std::string_view name);
bool is_target_name(std::string_view name);
bool is_text_name(std::string_view name);
bool is_id_name(std::string_view name);
bool is_counter_name(std::string_view name);
bool is_time_name(std::string_view name);
/// "Total", "Average" and the like, at the start of a row.
bool is_total_name(std::string_view name);
/// "kg", "(°C)", "-" and the like, in a row below the header.
bool is_unit_name(std::string_view name);

enum class TimePart { year, quarter, month, day, hour, minute, second, none };

TimePart time_part_of(std::string_view name);

}  // namespace trainer::internal
