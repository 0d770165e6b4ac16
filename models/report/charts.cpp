#include <algorithm>
#include <cmath>
#include <limits>

#include <trainer/detail/messages.hpp>

#include "report/report.hpp"

namespace trainer::internal {

namespace {

// The drawing area within a view of 520 by 260.
constexpr double left = 58;
constexpr double right = 500;
constexpr double top = 10;
constexpr double bottom = 220;
constexpr std::size_t colours = 6;  // classes c0 to c5 of the page's style

/// Maps values to a stretch of the picture, with ticks at round numbers.
class Axis {
 public:
  Axis(double from, double to) : from_(from), to_(to) {}

  void include(const std::vector<double>& values) {
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      min_ = std::min(min_, value);
      max_ = std::max(max_, value);
      whole_ = whole_ && value == std::floor(value);
    }
  }
  bool empty() const { return min_ > max_; }

  /// With `widen`, the ends move out to the next ticks.
  std::vector<double> ticks(bool widen) {
    // A line that is nearly flat should look it.
    const double slack = std::max(std::abs(max_) * 0.02, 1e-9) - (max_ - min_);
    if (slack > 0 && (widen || max_ == min_)) {
      min_ -= min_ == 0 ? 0 : slack / 2;
      max_ += max_ == 0 ? 1 : slack / 2;
    }
    const double rough = (max_ - min_) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    if (whole_ && !widen) step = std::max(step, 1.0);
    if (widen) {
      min_ = std::floor(min_ / step) * step;
      max_ = std::ceil(max_ / step) * step;
    }
    std::vector<double> ticks;
    const double first = std::ceil(min_ / step - 1e-9);
    for (int i = 0; i < 12 && (first + i) * step <= max_ + step * 1e-9; ++i)
      ticks.push_back((first + i) * step + 0.0);
    return ticks;
  }

  double operator()(double value) const {
    return std::round(10 * (from_ + (to_ - from_) * (value - min_) / (max_ - min_))) / 10;
  }

 private:
  double from_;
  double to_;
  double min_ = std::numeric_limits<double>::infinity();
  double max_ = -std::numeric_limits<double>::infinity();
  bool whole_ = true;
};

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return concat("<text x='", x, "' y='", y, "' text-anchor='", anchor, "'>", escape_html(text), "</text>");
}

std::string path_of(const Plot& plot, const Plot::Line& line, const Axis& x, const Axis& y) {
  std::string path;
  bool drawing = false;
  for (std::size_t i = 0; i < std::min(plot.x.size(), line.y.size()); ++i) {
    // "h0" makes a lone point show as a dot.
    if (std::isfinite(line.y[i]))
      path += concat(drawing ? 'L' : 'M', x(plot.x[i]), ' ', y(line.y[i]), drawing ? "" : "h0");
    drawing = std::isfinite(line.y[i]);
  }
  return path;
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      html += concat("&#", static_cast<int>(letter), ';');
    } else {
      html += letter;
    }
  }
  return html;
}

std::string draw(const Plot& plot) {
  Axis x(left, right);
  Axis y(bottom, top);
  x.include(plot.x);
  for (const Plot::Line& line : plot.lines) y.include(line.y);
  y.include(plot.band.low);
  y.include(plot.band.high);
  if (x.empty() || y.empty()) return {};

  std::string svg;
  for (const double tick : y.ticks(true)) {
    svg += concat("<path class='grid' d='M", left, ' ', y(tick), 'H', right, "'/>");
    svg += label(left - 6, y(tick) + 4, "end", concat(tick));
  }
  const std::vector<double> ticks = x.ticks(false);
  if (plot.x_labels.size() == plot.x.size()) {
    const std::size_t last = plot.x.size() - 1;
    svg += label(left, bottom + 16, "start", plot.x_labels[0]);
    if (last > 1) svg += label(x(plot.x[last / 2]), bottom + 16, "middle", plot.x_labels[last / 2]);
    if (last > 0) svg += label(right, bottom + 16, "end", plot.x_labels[last]);
  } else {
    for (const double tick : ticks) svg += label(x(tick), bottom + 16, "middle", concat(tick));
  }
  svg += label((left + right) / 2, bottom + 34, "middle", plot.x_title);

  std::string legend;
  if (const Plot::Band& band = plot.band; !band.low.empty()) {
    std::string there, back;
    for (std::size_t i = 0; i < band.low.size(); ++i) {
      const std::size_t j = band.low.size() - 1 - i;
      if (std::isfinite(band.low[i])) there += concat(x(plot.x[i]), ',', y(band.low[i]), ' ');
      if (std::isfinite(band.high[j])) back += concat(x(plot.x[j]), ',', y(band.high[j]), ' ');
    }
    svg += concat("<polygon class='band c1' points='", there, back, "'/>");
    legend += concat("<span><i class='band c1'></i>", escape_html(band.name), "</span>");
  }
  if (plot.kept > 0) {
    svg += concat("<path class='kept' d='M", x(plot.kept), ' ', top, 'V', bottom, "'/>");
    legend += concat("<span><i class='kept'></i>kept: epoch ", plot.kept, "</span>");
  }
  for (std::size_t i = 0; i < plot.lines.size(); ++i) {
    const std::string path = path_of(plot, plot.lines[i], x, y);
    if (path.empty()) continue;
    svg += concat("<path class='line c", i % colours, plot.x.size() == 1 ? " dot" : "", "' d='", path, "'/>");
    legend += concat("<span><i class='c", i % colours, "'></i>", escape_html(plot.lines[i].name), "</span>");
  }
  const std::string title = escape_html(plot.title);
  return concat("<figure><figcaption><b>", title, "</b>", legend,
                "</figcaption><svg viewBox='0 0 520 260' role='img' aria-label='", title, "'>", svg,
                "</svg></figure>\n");
}

std::string draw(const Confusion& confusion) {
  const auto all = static_cast<int>(confusion.labels().size());
  const int count = std::min(all, Confusion::shown);
  if (count == 0) return {};
  std::string html =
      "<figure class='wide'><figcaption><b>Confusion matrix</b><span>true labels down, predicted across";
  if (count < all) html += concat("; the first ", count, " of ", all);
  html += "</span></figcaption><table class='confusion'><tr><th>";
  for (int guess = 0; guess < count; ++guess) {
    html += concat("<th><span>", escape_html(confusion.labels()[guess]), "</span>");
  }
  for (int truth = 0; truth < count; ++truth) {
    double row = 0;
    for (int guess = 0; guess < count; ++guess) row += static_cast<double>(confusion.cell(truth, guess));
    html += concat("\n<tr><th>", escape_html(confusion.labels()[truth]));
    for (int guess = 0; guess < count; ++guess) {
      const std::int64_t cell = confusion.cell(truth, guess);
      html += cell == 0 ? "<td>"
                        : concat("<td style='background:rgba(", truth == guess ? "0,114,178," : "213,94,0,",
                                 std::round(55 * std::sqrt(cell / row)) / 100, ")'>", cell);
    }
  }
  return html + "</table></figure>\n";
}

}  // namespace trainer::internal
