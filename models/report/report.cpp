#include <cmath>
#include <filesystem>
#include <fstream>

#include <trainer/detail/concat.hpp>
#include <trainer/detail/files.hpp>

#include "common/settings.hpp"
#include "report/report.hpp"

namespace trainer::internal {

using detail::concat;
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
figure { margin: 0; max-width: 720px; }
.wide { grid-column: 1 / -1; max-width: none; }
figcaption span { margin-left: 1em; font-size: .9em; }
figcaption i { display: inline-block; width: 1em; border-top: 3px solid; margin: 0 .3em .25em 0; }
text { font-size: 11px; fill: var(--soft); }
.grid { stroke: var(--faint); }
.line { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linecap: round; stroke-linejoin: round; }
.dot { stroke-width: 7; }
.c0 { color: #0072b2; } .c1 { color: #d55e00; } .c2 { color: #999; }
.c3 { color: #009e73; } .c4 { color: #cc79a7; } .c5 { color: #e69f00; }
.confusion th, .confusion td { font-size: 13px; padding: .25em .5em; min-width: 2em; border: 1px solid var(--faint); }
.confusion td { text-align: center; }
.confusion tr:first-child th { text-align: center; vertical-align: bottom; }
.confusion th span { writing-mode: vertical-rl; rotate: 180deg; }
dl { display: grid; grid-template-columns: repeat(auto-fill, minmax(8.5em, 1fr)); gap: .6em 1em; }
dd { margin: 0; overflow-wrap: anywhere; }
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

std::string curves(const std::vector<Json>& epochs, const RunInfo& run) {
  const auto line = [&](const char* name, const char* group, std::string_view key) {
    Plot::Line result{name};
    for (const Json& epoch : epochs) {
      const auto value = (group != nullptr ? epoch.find(group).value_or(Json()) : epoch).find(key);
      result.y.push_back(value ? value->as<double>() : NAN);
    }
    return result;
  };
  const auto plot = [&](const std::string& title, std::vector<Plot::Line> lines) {
    return draw(Plot{title, "epoch", line("", nullptr, "epoch").y, std::move(lines)});
  };
  const auto metric = [&](const std::string& name) {
    return plot(name, {line("training steps", "train", name), line("validation", "valid", name),
                       line("baseline", "valid", name == run.metric ? run.baseline : "")});
  };
  return metric("loss") + metric(run.metric == "loss" ? "accuracy" : run.metric) +
         plot("memory, MiB",
              {line("host", "memory", "host_rss_mib"), line("allocator", "memory", "reserved_mib"),
               line("GPU", "memory", "device_used_mib")}) +
         plot("sequences a second", {line("training", nullptr, "sequences_per_second")}) +
         plot("learning rate", {line("at each epoch's end", nullptr, "rate")});
}

std::string results(const TrainResult& result) {
  if (result.train.empty()) return {};
  std::string html = "<h2>The saved model</h2><div class='scroll'><table><tr><th>";
  for (const auto& [name, value] : result.train.entries()) html += "<th>" + escape_html(name);
  const auto row = [&](const char* part, const Metrics& metrics) {
    if (metrics.empty()) return;
    html += concat("\n<tr><th>", part);
    for (const auto& [name, value] : result.train.entries()) html += concat("<td>", metrics[name]);
  };
  row("training", result.train);
  row("validation", result.valid);
  row("test", result.test);
  return concat(html, "</table></div><p class='soft'>The baseline, ", escape_html(result.run.baseline),
                ", comes from ", escape_html(result.run.baseline_method), ".</p>\n");
}

std::string settings_list(const RunInfo& run) {
  const Json settings = describe(run.settings);
  std::string html = "<h2>Settings</h2><dl>";
  for (const std::string& name : settings.keys()) {
    const Json& value = settings[name];
    html += concat("<div><dt>", name, "<dd>",
                   escape_html(value.is_text() ? value.as<std::string>() : value.dump()), "</div>");
  }
  return html + "</dl>\n";
}

}  // namespace

void write_report(const TrainResult& result, const TrainJob& job, const Figures& figures,
                  std::string_view notice) {
  const RunInfo& run = result.run;
  const std::filesystem::path& folder = run.folder;
  const std::string data = job.data.empty() ? "generated data" : job.data.filename().string();
  const std::string title = escape_html(concat(run.task, ": ", run.settings.model, " on ", data));

  std::string html =
      concat(head, "<title>", title, "</title><h1>", title, "</h1><p class='soft'>", run.parameters,
             " parameters &middot; ", run.device, " (", escape_html(run.device_description),
             ") &middot; engine ", run.engine, " &middot; ", run.precision);
  if (result.fit.epochs > 0) {
    html += concat(" &middot; ", result.fit.epochs, " epochs, of which number ", result.fit.best_epoch,
                   " is kept");
  }
  html += "</p>\n";
  if (!notice.empty()) html += concat("<p class='notice'>", escape_html(notice), "</p>\n");
  html += results(result);

  std::string drawn = draw(figures.confusion);
  for (const Plot& plot : figures.plots) drawn += draw(plot);
  const char* part = !result.test.empty() ? "test" : !result.valid.empty() ? "validation" : "training";
  if (!drawn.empty())
    html += concat("<h2>On the ", part, " data</h2><div class='figures'>", drawn, "</div>\n");
  html += concat("<h2>Training</h2><div class='figures'>",
                 curves(read_history(folder / "metrics.jsonl"), run), "</div>\n");

  detail::AtomicFile file(folder / "report.html");
  file.append(html + settings_list(run) + "</html>\n");
  file.commit();
}

}  // namespace trainer::internal
