#include "bench/outcome.hpp"

#include <algorithm>
#include <charconv>

#include <trainer/detail/helper.hpp>

namespace trainer::bench {

std::string decimal(double value, int digits) {
  char text[64];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::fixed, digits).ptr};
}

std::string table_row(const std::string& label, const std::vector<std::string>& figures) {
  const auto gap = [](const std::string& text, std::size_t width) {
    return std::string(width - std::min(width - 1, text.size()), ' ');
  };
  std::string line = label + gap(label, 38);
  for (const std::string& figure : figures) line += gap(figure, 14) + figure;
  return line + '\n';
}

detail::Json to_json(const MemoryReport& report) {
  const auto side_as_json = [](const MemoryReport::Side& side) {
    detail::Json lines;
    for (const auto& [name, bytes, exact] : side.lines) {
      lines.push(detail::Json().set("name", name).set("mib", mebibytes(bytes)).set("exact", exact));
    }
    return detail::Json().set("total_mib", mebibytes(side.total)).set("lines", lines);
  };
  detail::Json json = detail::Json().set("host", side_as_json(report.host));
  if (report.device) json.set("device", side_as_json(*report.device));
  return json;
}

detail::Json ask_probe(const std::vector<std::string>& arguments) {
  constexpr double patience = 180;  // loading every kernel of a large library eagerly takes a minute
  detail::Json answer = detail::Json::parse(detail::ask_helper("trainer-probe", arguments, patience));
  if (const auto reason = answer.find("unavailable")) throw Unavailable(reason->as<std::string>());
  return answer;
}

}  // namespace trainer::bench
