#include "table/names.hpp"

#include "text/strings.hpp"

namespace trainer::internal {

std::string name_key(std::string_view name) {
  std::string key = lower(name);
  std::erase_if(key, [](char c) { return !is_letter(c) && !is_digit(c) && (c & 0x80) == 0; });
  return key.empty() ? std::string(name) : key;
}

std::pair<std::string_view, std::optional<std::int64_t>> split_number(std::string_view name) {
  const std::size_t stem = name.find_last_not_of("0123456789") + 1;
  return {name.substr(0, stem), parse_digits(name.substr(stem))};
}

std::vector<std::string> comma_separated(std::string_view names) {
  std::vector<std::string_view> parts;
  if (!names.empty()) split(names, ',', parts);
  return {parts.begin(), parts.end()};
}

bool is_label_name(std::string_view name) {
  return is_one_of(name_key(name), {"label", "labels", "class", "classlabel", "category", "sentiment",
                                    "intent", "activity", "topic", "target", "y"});
}

bool is_target_name(std::string_view name) {
  return is_one_of(name_key(name), {"target", "y", "output", "label"});
}

bool is_text_name(std::string_view name) {
  return is_one_of(name_key(name),
                   {"text", "message", "sentence", "review", "tweet", "sms", "body", "content"});
}

bool is_id_name(std::string_view name) {
  const std::string lowered = lower(name);
  return lowered.ends_with("_id") || lowered.ends_with(" id") || name.ends_with("Id") ||
         is_one_of(name_key(name),
                   {"id", "seq", "seqid", "sequence", "sequenceid", "series", "seriesid", "sample",
                    "recording", "instance", "case", "trial", "run", "episode", "symbol", "ticker"});
}

bool is_counter_name(std::string_view name) {
  return is_one_of(name_key(name), {"#", "no", "nr", "row", "rowid", "index", "idx", "unnamed0", "column1"});
}

bool is_time_name(std::string_view name) {
  const std::string key = name_key(name.substr(0, name.find_first_of("([")));
  return key.starts_with("date") || key.starts_with("timestamp") || lower(name).starts_with("time_") ||
         time_part_of(name) != TimePart::none ||
         is_one_of(key, {"time", "t", "ts", "ds", "step", "timestep", "frame", "period", "week", "epoch",
                         "unixtime", "datum", "zeit", "fecha"});
}

bool is_total_name(std::string_view name) {
  return is_one_of(name_key(name),
                   {"total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt", "average", "avg",
                    "mean", "median", "min", "max", "minimum", "maximum", "count"});
}

bool is_unit_name(std::string_view name) {
  return name.starts_with('(') || name.starts_with('[') || name.starts_with("°") ||
         lower(name).starts_with("yyyy") ||
         is_one_of(name,
                   {"-",    "%",    "s",    "ms",   "sec", "min", "h",   "m",   "mm",   "cm",   "km",
                    "m/s",  "km/h", "m/s2", "g",    "kg",  "v",   "mv",  "a",   "ma",   "w",    "kw",
                    "mw",   "kwh",  "mwh",  "hz",   "pa",  "hpa", "kpa", "bar", "mbar", "k",    "deg",
                    "degc", "rpm",  "ppm",  "w/m2", "usd", "eur", "$",   "€",   "utc",  "unit", "units"});
}

TimePart time_part_of(std::string_view name) {
  const std::string key = name_key(name);
  if (is_one_of(key, {"year", "yr", "yyyy", "jahr"})) return TimePart::year;
  if (is_one_of(key, {"quarter", "qtr"})) return TimePart::quarter;
  if (is_one_of(key, {"month", "mo", "mon", "mnth", "monat"})) return TimePart::month;
  if (is_one_of(key, {"day", "dy", "dd", "tag"})) return TimePart::day;
  if (is_one_of(key, {"hour", "hr", "hh", "stunde"})) return TimePart::hour;
  if (is_one_of(key, {"minute"})) return TimePart::minute;
  return is_one_of(key, {"second", "sec", "seconds"}) ? TimePart::second : TimePart::none;
}

}  // namespace trainer::internal
