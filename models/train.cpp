#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <tuple>

#include <trainer/detail/concat.hpp>
#include <trainer/inspect.hpp>
#include <trainer/tasks.hpp>

#include "catalogue.hpp"
#include "common/settings.hpp"
#include "common/state_dict.hpp"
#include "report/report.hpp"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using detail::concat;
using internal::StoredTask;
using internal::Task;

const internal::TaskType& task_type(const TrainJob& job, const std::optional<StoredTask>& source) {
  const std::string& asked = job.reading.task;
  if (source && !asked.empty() && asked != source->name) {
    throw InvalidArgument(concat("--from names a model for --task ", source->name, ", not ", asked));
  }
  std::string name = source ? source->name : asked;
  if (name.empty()) name = job.data.empty() ? "tag" : infer_task(job.data, job.reading);
  const internal::TaskType& type = internal::task_type(name);
  if (job.data.empty() && (!type.has_built_in_data || !job.valid.empty() || !job.test.empty())) {
    throw InvalidArgument("give the training file with --data; only --task tag and ctc have built-in data");
  }
  return type;
}

/// A new folder such as runs/007-tag, or for a resume, the task's latest.
fs::path default_folder(const std::string& task, bool resume) {
  const fs::path runs = "runs";
  std::error_code failure;
  fs::create_directories(runs, failure);
  long highest = 0;
  std::pair<long, fs::path> latest;
  for (const fs::directory_entry& entry : fs::directory_iterator(runs, failure)) {
    const std::string name = entry.path().filename().string();
    int number = 0;
    const char* rest = std::from_chars(name.data(), name.data() + name.size(), number).ptr;
    highest = std::max<long>(highest, number);
    if (rest == "-" + task && number > latest.first) latest = {number, entry.path()};
  }
  if (resume && latest.first > 0) return latest.second;
  while (!failure) {
    ++highest;
    fs::path folder = runs / concat(highest < 10 ? "00" : highest < 100 ? "0" : "", highest, '-', task);
    if (fs::create_directory(folder, failure)) return folder;
  }
  throw IoError("can't make a folder under runs/: " + failure.message() + "; name another with --out");
}

/// A new head is needed where the labels are new, and an embedding may have gained rows for new words.
void start_from(const Task& task, const Model& model, const fs::path& file) {
  const std::vector<NamedTensor> stored = load_tensors(file);
  for (const NamedTensor& parameter : model.parameters()) {
    const Shape& shape = parameter.tensor.shape();
    const auto owns_it = [&](const Layer* layer) {
      return layer != nullptr && std::ranges::any_of(layer->parameters(), [&](const Parameter& own) {
               return own.value.address() == parameter.tensor.address();
             });
    };
    const bool grows = owns_it(task.embedding);
    const auto found = std::find_if(stored.begin(), stored.end(), [&](const NamedTensor& other) {
      const Shape& old = other.tensor.shape();
      return other.name == parameter.name &&
             old == (grows ? shape.with(0, std::min(old[0], shape[0])) : shape);
    });
    const bool is_head = std::ranges::any_of(task.heads, owns_it);
    if (found != stored.end() && !(is_head && task.has_new_targets)) {
      model.context().copy(found->tensor, parameter.tensor.slice(0, found->tensor.shape()[0]));
    } else if (is_head) {
      model.context().log(LogLevel::info, concat(parameter.name, " starts anew, since the targets differ"));
    } else {
      throw InvalidArgument(concat(
          file.string(), " has no ", parameter.name, " of shape ", parameter.tensor.shape().to_string(),
          "; with --from, leave out the options that change the model's size or kind"));
    }
  }
}

/// With the memory for its largest step taken.
Trainer make_trainer(Task& task, Dataset& data, const Context& context) {
  const Model model = internal::build_model(task, context);
  Trainer trainer(model, task.loss(), internal::optimizer_of(task.settings()),
                  {.clip = task.settings().clip});
  if (data.start({.batch_size = task.settings().batch, .training = true}) > 0)
    trainer.reserve(data.largest());
  return trainer;
}

Trainer make_trainer_where_it_fits(Task& task, Dataset& data, const Context& context) {
  ContextOptions options = context.options();
  try {
    return make_trainer(task, data, context);
  } catch (const OutOfMemory& shortage) {
    const bool needs_gpu =
        options.stream || options.upstream || options.engine != Engine::automatic ||
        (options.precision != Precision::automatic && options.precision != Precision::fp32);
    if (options.device != "auto" || context.location() == Location::host || needs_gpu) throw;
    context.log(LogLevel::warning,
                concat("training on the CPU, because the GPU has no room: ", shortage.what()));
  }
  context.trim();
  options.device = "cpu";
  return make_trainer(task, data, Context(options));
}

FitOptions fit_options(const TrainJob& job, const Task& task, const RunInfo& run, const TrainHooks& hooks) {
  const internal::Goal goal = task.goal();
  return {.epochs = run.settings.epochs,
          .batch_size = run.settings.batch,
          .schedule = internal::schedule_of(run.settings),
          .monitor = goal.by_loss ? "loss" : goal.metric,
          .higher_is_better = !goal.by_loss && goal.higher_is_better,
          .patience = run.settings.patience,
          .on_progress = hooks.on_progress,
          .on_epoch = hooks.on_epoch,
          .cancel = hooks.cancel,
          .folder = run.folder,
          .resume = job.resume && !run.folder.empty(),
          .checkpoint_seconds = job.checkpoint_seconds,
          .metadata = StoredTask::metadata(run.task, task)};
}

}  // namespace

TrainResult train(const ContextOptions& machine, const TrainJob& job, const TrainHooks& hooks) {
  internal::check(job.settings);
  const Context first_choice(machine);
  std::optional<StoredTask> source;
  Settings settings = job.settings;
  std::optional<internal::StateDict> state_dict;
  if (internal::StateDict::is_meant(job)) {
    state_dict.emplace(job.from, job.from_prefix);
  } else if (!job.from.empty()) {
    internal::fill_unset(settings, internal::architecture_of(source.emplace(job.from).settings));
    if (!settings.vectors.empty())
      throw InvalidArgument("--vectors would undo --from; give only one of them");
  }
  const internal::TaskType& type = task_type(job, source);
  const std::string name(type.name);
  if (state_dict) internal::fill_unset(settings, state_dict->architecture(type));
  if (settings.crf && !type.tags_words) throw InvalidArgument("--crf is for --task tag, not " + name);
  if (settings.beam != Settings::unset && !type.decodes)
    throw InvalidArgument("--beam is for --task ctc, not " + name);
  const auto task = source ? source->restore(first_choice, settings) : type.make(first_choice, settings);
  task->cancel = hooks.cancel;
  const internal::Parts parts = task->prepare(job);

  const auto start = std::chrono::steady_clock::now();
  Trainer trainer = make_trainer_where_it_fits(*task, *parts.train.data, first_choice);
  const Model& model = trainer.model();
  if (!settings.class_weights.empty() && !task->weighs_classes()) {
    throw InvalidArgument("--class-weights is for tagging and classifying with cross-entropy; leave it out");
  }
  task->initialise(model);
  if (source) start_from(*task, model, source->file);
  if (state_dict) state_dict->start(model);
  TrainResult result{.run = internal::describe_run(name, *task, model)};
  const bool leads = !machine.group || machine.group->rank() == 0;
  if (leads) result.run.folder = job.out.empty() ? default_folder(name, job.resume) : job.out;
  if (hooks.on_start) hooks.on_start(result.run);

  FitOptions options = fit_options(job, *task, result.run, hooks);
  options.validation = parts.valid.data.get();
  if (parts.valid.data) {
    options.validate = [&] {
      try {
        return parts.valid.score(trainer, nullptr);
      } catch (const internal::Cancelled&) {
        return Metrics();
      }
    };
  }
  try {
    result.fit = trainer.fit(*parts.train.data, options);
  } catch (const Diverged& divergence) {
    if (!leads) throw;
    internal::write_report(result, job, internal::Figures(),
                           concat("Training diverged: ", divergence.what()));
    throw Diverged(
        concat("training diverged: ", divergence.what(), ". The last good model is in ", result.run.folder));
  }

  if (!leads) return result;

  internal::Figures figures;
  if (!result.fit.cancelled) {
    // The figures, and any warning, are of the part that training saw least of.
    const internal::Part& shown = parts.test.data ? parts.test : parts.valid.data ? parts.valid : parts.train;
    const auto score = [&](const internal::Part& part, std::string_view title) {
      if (!part.data) return Metrics();
      Metrics metrics = part.score(trainer, &part == &shown ? &figures : nullptr);
      if (&part == &shown) internal::warn_if_beaten(model.context(), task->goal(), metrics, title);
      return metrics;
    };
    try {
      std::tie(result.train, result.valid, result.test) = std::tuple{
          score(parts.train, "training"), score(parts.valid, "validation"), score(parts.test, "test")};
    } catch (const internal::Cancelled&) {
      result.fit.cancelled = true;
    }
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  internal::write_report(result, job, figures,
                         result.fit.cancelled ? "Stopped before the end; --resume goes on." : "");
  if (hooks.on_end) hooks.on_end(model.context());
  return result;
}

}  // namespace trainer
