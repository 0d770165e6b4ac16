#include <algorithm>

#include <trainer/detail/messages.hpp>

#include "bench/soak.hpp"

namespace trainer::bench {
namespace {

struct Series {
  const char* column;
  const char* label;
  std::size_t (*read)(const MemoryUsage&);
};

std::vector<Series> series_of(std::span<const SoakSample> samples) {
  std::vector<Series> series = {
      {"host_rss_mib", "Host, resident", [](const MemoryUsage& usage) { return usage.host_resident; }},
      {"reserved_mib", "Reserved by the allocator", [](const MemoryUsage& usage) { return usage.reserved; }}};
  if (samples.front().usage.device_used) {
    series.push_back({"device_used_mib", "Device, as the driver sees it",
                      [](const MemoryUsage& usage) { return usage.device_used.value_or(0); }});
  }
  return series;
}

std::string label(double x, double y, const char* anchor, const std::string& text) {
  std::string escaped;
  for (const char letter : text)
    escaped += letter == '&' ? "&amp;" : letter == '<' ? "&lt;" : std::string(1, letter);
  return concat("<text x='", x, "' y='", y, "' text-anchor='", anchor, "'>", escaped, "</text>\n");
}

}  // namespace

std::string samples_as_csv(std::span<const SoakSample> samples) {
  const std::vector<Series> all = series_of(samples);
  std::string text = "epoch,seconds,driver_allocations";
  for (const Series& series : all) text += concat(',', series.column);
  for (const SoakSample& sample : samples) {
    text += concat('\n', sample.epoch, ',', decimal(sample.seconds, 3), ',', sample.usage.driver_allocations);
    for (const Series& series : all) text += concat(',', decimal(mebibytes(series.read(sample.usage)), 3));
  }
  return text + '\n';
}

std::string samples_as_svg(std::span<const SoakSample> samples, int warm_up, const std::string& title) {
  constexpr double left = 80, width = 620, height = 90, pitch = 125, first_top = 55;
  const std::vector<Series> all = series_of(samples);
  const int epochs = samples.back().epoch;
  const auto x_of = [&](int epoch) { return left + width * epoch / epochs; };
  const double bottom = first_top + pitch * static_cast<double>(all.size() - 1) + height;

  std::string text =
      concat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 730 ", bottom + 30,
             "' font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n",
             label(left, 20, "start", title));
  double top = first_top;
  for (const Series& series : all) {
    // The axis spans a few MiB at least, so that a page or two doesn't look like a leak.
    double low = mebibytes(series.read(samples.front().usage)), high = low;
    for (const SoakSample& sample : samples) {
      low = std::min(low, mebibytes(series.read(sample.usage)));
      high = std::max(high, mebibytes(series.read(sample.usage)));
    }
    low = std::max(0.0, low - 2);
    high += 2;
    text += concat(label(left, top - 7, "start", concat(series.label, " (MiB)")),
                   label(left - 8, top + 10, "end", decimal(high)),
                   label(left - 8, top + height, "end", decimal(low)), "<rect x='", left, "' y='", top,
                   "' width='", width, "' height='", height, "' fill='none' stroke='#bbb'/>\n<path d='M",
                   x_of(warm_up), ' ', top, 'v', height,
                   "' stroke='#888' stroke-dasharray='4'/>\n<polyline fill='none' stroke='#1f62b5' "
                   "stroke-width='2' points='");
    for (const SoakSample& sample : samples) {
      const double share = (high - mebibytes(series.read(sample.usage))) / (high - low);
      text += concat(decimal(x_of(sample.epoch)), ',', decimal(top + height * share), ' ');
    }
    text += "'/>\n";
    top += pitch;
  }
  return concat(text, label(x_of(warm_up), bottom + 18, "middle", "end of warm-up"),
                label(left + width, bottom + 18, "end", concat("epoch ", epochs)), "</svg>\n");
}

}  // namespace trainer::bench
