#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/detail/files.hpp>
#include <trainer/tasks.hpp>

#include "report/figures.hpp"

namespace trainer::internal {

/// What the report says beside the result.
struct ReportContent {
  using Facts = std::vector<std::pair<std::string, std::string>>;

  std::string notice;  ///< May be empty.
  std::vector<std::string> warnings;
  Facts parts;     ///< Each one's size and dates.
  Facts findings;  ///< How the data was read and cut.
  Figures figures;
};

/// Writes report.html into the run folder, with curves from its metrics.jsonl.
void write_report(const detail::Folder& folder, const TrainResult& result, const TrainJob& job,
                  const ReportContent& content);

/// Text as HTML that shows that text, in an element or an attribute.
std::string escape_html(std::string_view text);
/// Self-contained HTML for each kind of figure.
std::string draw(const Plot& plot);
std::string draw(const Confusion& confusion);

}  // namespace trainer::internal
