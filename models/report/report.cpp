#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>

#include <trainer/detail/files.hpp>
#include <trainer/detail/messages.hpp>

#include "common/settings.hpp"
#include "report/report.hpp"

namespace trainer::internal {

using detail::Json;

namespace {

constexpr std::string_view head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8883; --soft: #777; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.1em; margin: 1.8em 0 .5em; }
.soft, figcaption span, dt { color: var(--soft); }
.notice { border-left: 4px solid #d55e00; background: #d55e0020; padding: .5em 1em; }
.scroll, .wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .25em .9em; border-bottom: 1px solid var(--faint); }
th:first-child { text-align: left; }
.figures { display: grid; gap: 1.5em; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); }
figure { margin: 0; max-width: 720px; min-width: 0; }
figcaption, p, li { overflow-wrap: anywhere; }
ul { margin: 0; padding-left: 1em; }
.wide { grid-column: 1 / -1; max-width: none; }
figcaption b, figcaption span { display: inline-block; margin-right: 1em; }
figcaption span { font-size: .9em; }
figcaption i { display: inline-block; width: 1em; border-top: 3px solid; margin: 0 .3em .25em 0; }
svg { overflow: visible; }
text { font-size: 11px; fill: var(--soft); }
.grid { stroke: var(--faint); }
.line { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linecap: round; stroke-linejoin: round; }
.band { fill: currentColor; opacity: .2; }
i.band { border-top-width: 9px; margin-bottom: 0; }
.kept { stroke: var(--soft); stroke-dasharray: 4 4; }
i.kept { border-top: 2px dashed; }
.dot { stroke-width: 7; }
.c0 { color: #0072b2; } .c1 { color: #d55e00; } .c2 { color: #999; }
.c3 { color: #009e73; } .c4 { color: #cc79a7; } .c5 { color: #e69f00; }
.confusion th, .confusion td { font-size: 13px; padding: .25em .5em; min-width: 2em; border: 1px solid var(--faint); }
.confusion td { text-align: center; }
.confusion tr:first-child th { text-align: center; vertical-align: bottom; }
.confusion th span { writing-mode: vertical-rl; rotate: 180deg; }
dl { display: grid; grid-template-columns: repeat(auto-fill, minmax(8.5em, 1fr)); gap: .6em 1em; }
dd { margin: 0; overflow-wrap: anywhere; }
@media (max-width: 480px) { text { font-size: 15px; } th, td { font-size: 13px; padding: .25em .4em; } }
</style>
)";

constexpr std::size_t max_points = 400;

/// Every n-th epoch and the last, so that a long run takes no more memory than a short one.
std::vector<Json> read_history(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::vector<std::string> kept;
  std::string line;
  std::string last;
  for (std::size_t index = 0, stride = 1; std::getline(file, line); ++index) {
    last = index % stride == 0 ? "" : line;
    if (index % stride == 0) kept.push_back(line);
    if (kept.size() < max_points) continue;
    for (std::size_t i = 1; i < max_points / 2; ++i) kept[i] = kept[2 * i];
    kept.resize(max_points / 2);
    stride *= 2;
    last = line;
  }
  if (!last.empty()) kept.push_back(last);
  std::vector<Json> epochs;
  for (const std::string& text : kept) {
    try {
      epochs.push_back(Json::parse(text));
    } catch (const DataError&) {
      continue;  // a line that someone edited must not cost the report
    }
  }
  return epochs;
}

/// NaN where the line has no such number, as after someone edited it.
double number_in(const Json& epoch, const char* group, std::string_view key) {
  try {
    const auto value = (group != nullptr ? epoch.find(group).value_or(Json()) : epoch).find(key);
    return value ? value->as<double>() : NAN;
  } catch (const DataError&) {
    return NAN;
  }
}

std::string curves(std::vector<Json> epochs, const RunInfo& run, int kept) {
  std::erase_if(epochs, [](const Json& epoch) { return std::isnan(number_in(epoch, nullptr, "epoch")); });
  const auto line = [&](const char* name, const char* group, std::string_view key) {
    Plot::Line result{name};
    for (const Json& epoch : epochs) result.y.push_back(number_in(epoch, group, key));
    return result;
  };
  const auto plot = [&](const std::string& title, std::vector<Plot::Line> lines, double mark = 0) {
    return draw(Plot{title, "epoch", line("", nullptr, "epoch").y, std::move(lines), {}, {}, mark});
  };
  const auto metric = [&](const std::string& name) {
    return plot(name,
                {line("training steps", "train", name), line("validation", "valid", name),
                 line("baseline", "valid", name == run.metric ? run.baseline : "")},
                kept);
  };
  return metric("loss") + metric(run.metric == "loss" ? "accuracy" : run.metric) +
         plot("memory, MiB",
              {line("host", "memory", "host_rss_mib"), line("allocator", "memory", "reserved_mib"),
               line("GPU", "memory", "device_used_mib")}) +
         plot("sequences a second", {line("training", nullptr, "sequences_per_second")}) +
         plot("learning rate", {line("at each epoch's end", nullptr, "rate")});
}

/// A metric's name that may break into lines, so that a phone shows the columns beside it.
std::string breakable(std::string_view name) {
  std::string html;
  for (const char c : escape_html(name)) html += c == '_' ? "_<wbr>" : std::string(1, c);
  return html;
}

std::string results(const TrainResult& result) {
  if (result.train.empty()) return {};
  const std::pair<const char*, const Metrics&> parts[] = {
      {"training", result.train}, {"validation", result.valid}, {"test", result.test}};
  std::string html = "<h2>Scores</h2><div class='scroll'><table><tr><th>";
  for (const auto& [part, metrics] : parts) html += metrics.empty() ? "" : concat("<th>", part);
  for (const auto& [name, value] : result.train.entries()) {
    html += "\n<tr><th>" + breakable(name);
    for (const auto& [part, metrics] : parts) html += metrics.empty() ? "" : concat("<td>", metrics[name]);
  }
  return concat(html, "</table></div><p class='soft'>The baseline, ", escape_html(result.run.baseline),
                ", comes from ", escape_html(result.run.baseline_method), ".</p>\n");
}

std::string table_of(const Breakdown& breakdown) {
  constexpr std::size_t shown = 1000, unfolded = 24;
  if (breakdown.rows.empty()) return {};
  std::string html = concat(
      "<details", breakdown.rows.size() <= unfolded ? " open" : "", "><summary><b>By ", breakdown.by, "</b>",
      breakdown.rows.size() > shown ? concat(": the first ", shown, " of ", breakdown.rows.size()) : "",
      "</summary><div class='scroll'><table><tr><th>");
  for (const auto& [name, value] : breakdown.rows[0].second.entries()) html += "<th>" + breakable(name);
  for (std::size_t i = 0; i < std::min(breakdown.rows.size(), shown); ++i) {
    html += "\n<tr><th>" + escape_html(breakdown.rows[i].first);
    for (const auto& [name, value] : breakdown.rows[i].second.entries()) html += concat("<td>", value);
  }
  return html + "</table></div></details>\n";
}

std::string list_of(const char* title, const ReportContent::Facts& facts) {
  std::string html = concat("<h2>", title, "</h2><dl>");
  for (const auto& [name, value] : facts) {
    if (!value.empty()) html += concat("<div><dt>", name, "<dd>", escape_html(value), "</div>");
  }
  return html + "</dl>\n";
}

std::string text_of(const Json& value) {
  const std::string text = value.is_text() ? value.as<std::string>() : value.dump();
  return text == "[]" ? "" : text;
}

ReportContent::Facts settings_of(const RunInfo& run, const TrainJob& job) {
  const Json settings = describe(run.settings);
  ReportContent::Facts facts;
  for (const std::string& name : settings.keys()) facts.emplace_back(name, text_of(settings[name]));
  facts.insert(
      facts.end(),
      {{"from", job.from.filename()}, {"from-prefix", job.from_prefix}, {"refit", job.refit ? "true" : ""}});
  return facts;
}

ReportContent::Facts reading_of(const TrainJob& job, ReportContent::Facts facts) {
  const DataOptions& given = job.reading;
  facts.insert(facts.begin(), {{"data", job.data.filename()},
                               {"valid", job.valid.filename()},
                               {"test", job.test.filename()},
                               {"history", std::filesystem::path(given.history).filename()}});
  facts.insert(facts.end(), {{"split", text_of(given.split)},
                             {"ignore", text_of(given.ignore)},
                             {"categories", text_of(given.categories)},
                             {"missing", text_of(given.missing)},
                             {"delimiter", given.delimiter},
                             {"decimal", given.decimal},
                             {"date-format", given.date_format},
                             {"encoding", given.encoding},
                             {"header", given.header ? text_of(*given.header) : ""},
                             {"whiten", given.whiten ? "true" : ""}});
  return facts;
}

}  // namespace

void write_report(const detail::Folder& folder, const TrainResult& result, const TrainJob& job,
                  const ReportContent& content) {
  const RunInfo& run = result.run;
  const std::string data = job.data.empty() ? "generated data" : job.data.filename().string();
  const std::string title = escape_html(concat(run.task, ": ", run.settings.model, " on ", data));

  std::string html =
      concat(head, "<title>", title, "</title><h1>", title, "</h1><p class='soft'>", run.parameters,
             " parameters &middot; ", run.device, " (", escape_html(run.device_description),
             ") &middot; engine ", run.engine, " &middot; ", run.precision);
  if (result.fit.epochs > 0)
    html += concat(" &middot; ", result.fit.epochs, " epochs, of which number ", result.fit.best_epoch,
                   " is kept");
  html += "</p>\n";
  if (!content.notice.empty()) html += concat("<p class='notice'>", escape_html(content.notice), "</p>\n");
  if (!content.warnings.empty()) {
    html += "<h2>Warnings</h2><div class='notice'><ul>";
    for (const std::string& warning : content.warnings) html += concat("<li>", escape_html(warning), '\n');
    html += "</ul></div>\n";
  }
  html += results(result) + "<h2>Parts</h2><ul>";
  for (const auto& [part, size] : content.parts)
    html += concat("<li><b>", part, ":</b> ", escape_html(size), '\n');
  html += "</ul>\n";

  std::string drawn = draw(content.figures.confusion), tables;
  for (const Plot& plot : content.figures.plots) drawn += draw(plot);
  for (const Breakdown& breakdown : result.breakdowns) tables += table_of(breakdown);
  const char* part = !result.test.empty() ? "test" : !result.valid.empty() ? "validation" : "training";
  if (!drawn.empty())
    html += concat("<h2>On the ", part, " data</h2><div class='figures'>", drawn, "</div>\n", tables);
  html += concat("<h2>Training</h2><div class='figures'>",
                 curves(read_history(run.folder / "metrics.jsonl"), run, result.fit.best_epoch), "</div>\n");

  detail::AtomicFile file(folder, "report.html");
  file.append(concat(html, list_of("Data", reading_of(job, content.findings)),
                     list_of("Settings", settings_of(run, job)), "</html>\n"));
  file.commit();
}

}  // namespace trainer::internal
