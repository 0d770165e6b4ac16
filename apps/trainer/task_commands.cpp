#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include <trainer/detail/files.hpp>
#include <trainer/inspect.hpp>
#include <trainer/tasks.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "progress.hpp"

namespace cli {
namespace {

using trainer::Metrics;
using trainer::RunInfo;
using trainer::detail::Json;
using Parts = std::vector<std::pair<std::string, Metrics>>;

std::atomic<bool> stop_asked;
std::atomic<int> stop_signal;

extern "C" void ask_to_stop(int signal) {
  stop_signal = signal;
  stop_asked = true;
}

Json describe(const RunInfo& run, const Parts& parts, const std::vector<trainer::Breakdown>& breakdowns) {
  Json metrics = Json::object();
  for (const auto& [name, part] : parts) {
    if (!part.empty()) metrics.set(name, Json::object(part.entries()));
  }
  Json all = Json()
                 .set("task", run.task)
                 .set("model", run.settings.model)
                 .set("parameters", run.parameters)
                 .set("device", run.device)
                 .set("device_description", run.device_description)
                 .set("engine", run.engine)
                 .set("precision", run.precision)
                 .set("metrics", std::move(metrics));
  // Lists, so that a user's names are values and never keys.
  for (const trainer::Breakdown& breakdown : breakdowns) {
    Json rows = Json::array();
    for (const auto& [name, scores] : breakdown.rows) {
      Json row = Json().set(breakdown.by, name);
      for (const auto& [metric, value] : scores.entries()) row.set(metric, value);
      rows.push(std::move(row));
    }
    all.set("by_" + breakdown.by, std::move(rows));
  }
  return all;
}

/// A line for each row that has metrics, under their names.
std::string table(const std::string& title, const Parts& rows) {
  std::size_t first_width = std::max<std::size_t>(title.size(), 5);
  for (const auto& [name, metrics] : rows) first_width = std::max(first_width, name.size());
  const auto line = [&](const std::string& start, const Metrics* metrics) {
    std::string text = start + std::string(first_width - start.size(), ' ');
    for (const auto& [name, value] : rows.front().second.entries()) {
      const std::string cell = metrics != nullptr ? fixed((*metrics)[name], 4) : name;
      text +=
          std::string(2 + std::max({name.size(), cell.size(), std::size_t{10}}) - cell.size(), ' ') + cell;
    }
    return text + '\n';
  };
  std::string text = line(title, nullptr);
  for (const auto& [name, metrics] : rows) text += metrics.empty() ? "" : line(name, &metrics);
  return text;
}

/// A line for each metric, where there are too many for one line.
Parts turned(const Parts& parts) {
  Parts rows;
  for (const auto& [metric, value] : parts.front().second.entries()) {
    Metrics& row = rows.emplace_back(metric, Metrics()).second;
    for (const auto& [name, part] : parts) {
      if (!part.empty()) row.set(name, part[metric]);
    }
  }
  return rows;
}

/// Long breakdowns are left to the report and to --json.
std::string summary(const RunInfo& run, const Parts& parts,
                    const std::vector<trainer::Breakdown>& breakdowns) {
  std::string text;
  for (const trainer::Breakdown& breakdown : breakdowns) {
    if (!breakdown.rows.empty() && breakdown.rows.size() <= 12)
      text += printable(table(breakdown.by, breakdown.rows)) + '\n';
  }
  return concat(text, table("", parts.front().second.entries().size() > 7 ? turned(parts) : parts),
                "baseline (", run.baseline, "): ", run.baseline_method, '\n');
}

trainer::TrainedModel load_model(const Options& options) {
  trainer::TrainedModel model(trainer::Context(context_options(options)), options.model);
  if (options.job.settings.beam != trainer::Settings::unset) model.set_beam(options.job.settings.beam);
  if (options.probabilities) model.set_all_probabilities(true);
  return model;
}

}  // namespace

int run_train(const Options& options) {
  trainer::ContextOptions machine = context_options(options);
  if (options.distributed) {
    // Or the thread that sums gradients spins on the core that computes them. The user's choice stands.
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
    machine.group.emplace();
  }
  const bool leads = !machine.group || machine.group->rank() == 0;
  if (!leads) {
    machine.log = nullptr;
    speak_as(concat("rank ", machine.group->rank()));
  }

  std::optional<ProgressDisplay> progress;
  trainer::TrainHooks hooks{.cancel = &stop_asked};
  hooks.on_start = [&](const RunInfo& run) {
    // Until now there was nothing to save, so a signal could just end the process.
    std::signal(SIGINT, ask_to_stop);
    std::signal(SIGTERM, ask_to_stop);
    if (options.quiet || !leads) return;
    tell(concat(run.task, ": ", run.settings.model, " of ", run.parameters, " parameters on ", run.device,
                " (", run.device_description, "), engine ", run.engine, ", ", run.precision, ", into ",
                run.folder));
    progress.emplace(run.metric);
  };
  hooks.on_progress = [&](const trainer::FitStatus& status) {
    if (progress) progress->show(status, false);
  };
  hooks.on_epoch = [&](const trainer::FitStatus& status) {
    if (progress) progress->show(status, true);
  };
  if (options.memory_report) {
    hooks.on_end = [](const trainer::Context& context) { tell(to_string(memory_report(context))); };
  }
  const trainer::TrainResult result = trainer::train(machine, options.job, hooks);
  progress.reset();
  if (!leads) return 0;

  const trainer::FitResult& fit = result.fit;
  const Parts parts{{"train", result.train}, {"valid", result.valid}, {"test", result.test}};
  if (fit.skipped > 0)
    tell(concat(fit.skipped, " steps were skipped for a non-finite gradient"), Severity::warning);
  if (fit.cancelled) tell(concat("stopped and saved in ", result.run.folder, "; add --resume to go on"));
  if (options.json) {
    print_json(describe(result.run, parts, result.breakdowns)
                   .set("epochs", fit.epochs)
                   .set("best_epoch", fit.best_epoch)
                   .set("skipped_steps", fit.skipped)
                   .set("stopped", fit.cancelled)
                   .set("seconds", result.seconds)
                   .set("data_wait", fit.data_wait)
                   .set("memory", Json::object(fit.memory))
                   .set("out", result.run.folder.string()));
  } else if (!fit.cancelled) {
    print(concat(summary(result.run, parts, result.breakdowns), fit.epochs, " epochs in ",
                 fixed(result.seconds, 1), " s on ", result.run.device, "; the model of epoch ",
                 fit.best_epoch, options.job.refit ? ", refitted," : "", " and report.html are in ",
                 result.run.folder, '\n'));
  }
  return fit.cancelled ? 128 + (stop_signal != 0 ? stop_signal.load() : SIGTERM) : 0;
}

int run_eval(const Options& options) {
  const trainer::TrainedModel model = load_model(options);
  std::vector<trainer::Breakdown> breakdowns;
  const Parts parts{{"test", model.evaluate(options.job.data, options.job.reading, breakdowns)}};
  print(options.json ? describe(model.info(), parts, breakdowns).dump(true) + '\n'
                     : summary(model.info(), parts, breakdowns));
  return 0;
}

int run_predict(const Options& options) {
  const trainer::TrainedModel model = load_model(options);
  std::optional<trainer::detail::AtomicFile> file;
  if (!options.output.empty()) file.emplace(options.output);

  const auto write = [&](std::string_view text) { file ? file->append(text) : print(text); };
  model.predict(options.job.data, write, options.job.reading,
                options.json ? trainer::PredictionFormat::json : trainer::PredictionFormat::text);
  if (file) file->commit();
  if (file && options.json) print_json(Json().set("output", options.output));
  return 0;
}

int run_generate(const Options& options) {
  const trainer::TrainedModel model(trainer::Context(context_options(options)), options.model);
  std::string text = options.generation.prompt;
  model.generate(options.generation, [&](std::string_view next) {
    text += next;
    if (!options.json) print(std::exchange(text, {}));
  });
  print(options.json ? Json().set("text", text).dump(true) + '\n' : text + '\n');
  return 0;
}

int run_inspect(const Options& options) {
  const trainer::Inspection inspection = trainer::inspect(options.job.data, options.job.reading);
  for (const std::string& warning : inspection.warnings) tell(warning, Severity::warning);
  print(options.json ? to_json(inspection) + '\n' : to_string(inspection));
  return 0;
}

}  // namespace cli
