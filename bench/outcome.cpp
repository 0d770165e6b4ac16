#include "bench/outcome.hpp"

#include <algorithm>

#include <trainer/detail/helper.hpp>

namespace trainer::bench {

std::string table_row(const std::string& label, const std::vector<std::string>& figures) {
  const auto gap = [](const std::string& text, std::size_t width) {
    return std::string(width - std::min(width - 1, text.size()), ' ');
  };
  std::string line = label + gap(label, 38);
  for (const std::string& figure : figures) line += gap(figure, 14) + figure;
  return line + '\n';
}

Json to_json(const MemoryReport& report) {
  const auto side_as_json = [](const MemoryReport::Side& side) {
    Json lines;
    for (const auto& [name, bytes, exact] : side.lines) {
      lines.push(Json().set("name", name).set("mib", mebibytes(bytes)).set("exact", exact));
    }
    return Json().set("total_mib", mebibytes(side.total)).set("lines", lines);
  };
  Json json = Json().set("host", side_as_json(report.host));
  if (report.device) json.set("device", side_as_json(*report.device));
  return json;
}

Json ask_probe(const std::string& device, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin() + 1, device.starts_with("cuda:") ? device.substr(5) : "0");
  constexpr double patience = 180;  // loading every kernel of a large library eagerly takes a minute
  Json answer = Json::parse(detail::ask_helper("trainer-probe", arguments, patience));
  if (const auto reason = answer.find("unavailable")) throw Unavailable(reason->as<std::string>());
  return answer;
}

}  // namespace trainer::bench
