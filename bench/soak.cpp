#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <span>

#include <trainer/detail/files.hpp>
#include <trainer/layers.hpp>
#include <trainer/training.hpp>

#include "bench/benchmarks.hpp"
#include "bench/shapes.hpp"

namespace trainer::bench {
namespace {

constexpr int classes = 16;
constexpr int max_samples = 250;
constexpr int min_warm_up = 5;  // a step runs directly, is captured, and fills the upload buffers
constexpr std::size_t host_allowance = 1_MiB;

class Batches {
 public:
  Batches(const Workload& workload, bool ragged, int warm_up)
      : values_(random_tensor({workload.steps, workload.batch, workload.stack.input}, 1, 0)),
        labels_({workload.steps, workload.batch}, DType::int32),
        ragged_(ragged),
        longest_at_(warm_up / 4 + 1) {
    for (std::size_t i = 0; i < labels_.size(); ++i)
      labels_.data<std::int32_t>()[i] = static_cast<int>(i * 7 % classes);
  }

  /// Ragged batches differ in their own length too. The longest comes during the warm-up, as in any data set
  /// that has been gone through once.
  Batch at(int epoch) const {
    if (!ragged_) return {{values_}, {labels_}};
    const int most = static_cast<int>(values_.shape()[0]);
    const int steps = epoch == longest_at_ ? most : random_lengths(most, 2, ~epoch).data<std::int32_t>()[1];
    const Tensor lengths = random_lengths(steps, static_cast<int>(values_.shape()[1]), epoch);
    return {{values_.slice(0, steps), lengths}, {labels_.slice(0, steps), lengths}};
  }

 private:
  Tensor values_;
  Tensor labels_;
  bool ragged_;
  int longest_at_;
};

struct SoakSample {
  int epoch = 0;
  double seconds = 0;
  MemoryUsage usage;
};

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

/// A panel for each figure, with a line where the warm-up ends.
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

void write(std::optional<detail::AtomicFile>& file, const std::string& contents) {
  if (!file) return;
  file->append(contents);
  file->commit();
}

std::vector<std::string> find_growth(const MemoryUsage& now, const MemoryUsage& warm) {
  std::vector<std::string> found;
  if (now.host_resident > warm.host_resident + host_allowance) {
    found.push_back("the host grew by " + detail::format_bytes(now.host_resident - warm.host_resident));
  }
  if (now.device_used > warm.device_used) {
    found.push_back(concat("the device grew by ",
                           detail::format_bytes(now.device_used.value_or(0) - warm.device_used.value_or(0)),
                           now.device_others ? "" : " (in this process or another)"));
  }
  if (now.driver_allocations > warm.driver_allocations) {
    found.push_back(concat("memory was taken from the driver ",
                           now.driver_allocations - warm.driver_allocations, " times"));
  }
  return found;
}

}  // namespace

Outcome soak(const ContextOptions& machine, const SoakOptions& options) {
  require(options.epochs >= 2 * min_warm_up, "--epochs must be at least ", 2 * min_warm_up,
          " for a soak, not ", options.epochs);
  std::vector<Workload> workloads = select_workloads(options.shape);
  std::optional<detail::AtomicFile> csv, svg;  // opened now, so as to fail before the run
  if (!options.csv.empty()) csv.emplace(options.csv);
  if (!options.svg.empty()) svg.emplace(options.svg);
  const Context context(machine);
  if (workloads.size() > 1) {
    ShapeOptions usual = options.shape;
    usual.shape = context.location() == Location::device ? "headline" : "sensor";
    workloads = select_workloads(usual);
  }
  const Workload& workload = workloads.front();
  const int warm_up = std::max(min_warm_up, options.epochs / 10);

  Model model(context);
  model.add<Linear>({.input = workload.add_to(model).output(), .output = classes});
  Trainer training(model, CrossEntropy{}, Adam{.rate = 1e-4}, {.clip = 5});
  const Batches batches(workload, options.shape.ragged, warm_up);

  std::vector<SoakSample> samples;
  samples.reserve(max_samples + 2);
  SoakSample warm;
  const int stride = (options.epochs - 1) / max_samples + 1;
  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch++ < options.epochs;) {
    training.step(batches.at(epoch));
    if (options.after_step) options.after_step(context, epoch);
    const bool counts = epoch == warm_up || epoch == options.epochs;
    if (counts) training.take_progress();  // waits for the steps, and throws if they diverged
    if (!counts && epoch % stride != 0) continue;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    samples.push_back({epoch, elapsed.count(), memory_usage(context)});
    if (epoch == warm_up) warm = samples.back();
  }

  const SoakSample& last = samples.back();
  const std::vector<std::string> growth = find_growth(last.usage, warm.usage);
  const double speed = (last.epoch - warm.epoch) / (last.seconds - warm.seconds);
  const double ratio = mebibytes(last.usage.peak_reserved) / mebibytes(last.usage.peak_live);
  const std::string title =
      concat(workload.name, options.shape.ragged ? ", ragged" : "", " on ", context.device(), " (",
             context.description(), "), ", model.engine(), ", ", to_string(model.precision()));
  Outcome outcome{.text = concat(title, ": ", options.epochs, " epochs at ", decimal(speed), " a second\n"),
                  .passed = growth.empty()};
  Json memory;
  for (const auto& [name, figure] : memory_figures(last.usage, warm.usage)) {
    memory.set(name, figure);
    outcome.text += table_row("  " + name, {decimal(figure, figure == std::floor(figure) ? 0 : 2)});
  }
  outcome.text += table_row("  reserved_over_live", {decimal(ratio, 3)});
  if (growth.empty()) outcome.text += concat("flat after the first ", warm_up, " epochs\n");
  for (const std::string& finding : growth)
    outcome.text += concat("NOT FLAT after the first ", warm_up, " epochs: ", finding, '\n');
  outcome.json.set("shape", workload.name)
      .set("ragged", options.shape.ragged)
      .set("device", context.device())
      .set("engine", model.engine())
      .set("precision", to_string(model.precision()))
      .set("epochs", options.epochs)
      .set("steps_per_second", speed)
      .set("memory", memory.set("reserved_over_live", ratio))
      .set("flat", outcome.passed)
      .set("growth", growth);
  if (options.memory_report) {
    const MemoryReport report = memory_report(context);
    outcome.text += '\n' + to_string(report);
    outcome.json.set("memory_report", to_json(report));
  }

  write(csv, samples_as_csv(samples));
  write(svg, samples_as_svg(samples, warm_up, title));
  return outcome;
}

}  // namespace trainer::bench
