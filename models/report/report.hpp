#pragma once

#include <string>
#include <string_view>

#include <trainer/tasks.hpp>

#include "report/figures.hpp"

namespace trainer::internal {

/// Writes report.html into the run folder, with curves from its metrics.jsonl. `notice` may be empty.
void write_report(const TrainResult& result, const TrainJob& job, const Figures& figures,
                  std::string_view notice);

/// Text as HTML that shows that text, in an element or an attribute.
std::string escape_html(std::string_view text);
/// Self-contained HTML for each kind of figure.
std::string draw(const Plot& plot);
std::string draw(const Confusion& confusion);

}  // namespace trainer::internal
