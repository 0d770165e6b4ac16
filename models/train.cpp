#include <algorithm>
#include <charconv>
#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/save_into.hpp>
#include <trainer/detail/task_kind.hpp>
#include <trainer/inspect.hpp>
#include <trainer/tasks.hpp>

#include "catalogue.hpp"
#include "common/settings.hpp"
#include "common/state_dict.hpp"
#include "report/report.hpp"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using internal::StoredTask;
using internal::Task;

const internal::TaskType& task_type(const TrainJob& job, const std::optional<StoredTask>& source) {
  const std::string& asked = job.reading.task;
  std::string name = source ? source->name : asked;
  require(asked.empty() || asked == name, "--from names a model for --task ", name, ", not ", asked);
  if (name.empty())
    name = job.data.empty() ? name_of(internal::TaskKind::tag) : infer_task(job.data, job.reading);
  const internal::TaskType& type = internal::task_type(name);
  require(!job.data.empty() || (type.has_built_in_data && job.valid.empty() && job.test.empty()),
          "give the training file with --data; only --task tag and ctc have built-in data");
  return type;
}

/// The highest number of a folder under runs/, such as 007-tag, and the task's latest folder, if any.
std::pair<long, fs::path> scan_runs(std::string_view task) {
  std::error_code absent;
  long highest = 0;
  std::pair<long, fs::path> latest;
  for (const fs::directory_entry& entry : fs::directory_iterator("runs", absent)) {
    const std::string name = entry.path().filename().string();
    int number = 0;
    const char* rest = std::from_chars(name.data(), name.data() + name.size(), number).ptr;
    highest = std::max<long>(highest, number);
    if (rest == concat('-', task) && number > latest.first) latest = {number, entry.path()};
  }
  return {highest, latest.second};
}

fs::path new_folder(std::string_view task) {
  std::error_code failure;
  fs::create_directories("runs", failure);
  for (long number = scan_runs(task).first + 1; !failure; ++number) {
    fs::path folder =
        fs::path("runs") / concat(number < 100 ? "0" : "", number < 10 ? "0" : "", number, '-', task);
    if (fs::create_directory(folder, failure)) return folder;
  }
  throw IoError("can't make a folder under runs/: " + failure.message() + "; name another with --out");
}

/// For the files that a run writes beside fit's, which guards its own. A folder with a checkpoint is a run's.
void refuse_to_overwrite(const fs::path& folder) {
  std::error_code absent;
  if (fs::exists(folder / "checkpoint.safetensors", absent)) return;
  for (const char* name : {"report.html", "backtest.csv", internal::training_files_name}) {
    require(!fs::exists(folder / name, absent), folder, " holds a file ", name,
            ", which a run would replace; choose another folder");
  }
}

bool was_begun_by_first_release(const fs::path& folder) {
  try {
    return !folder.empty() && internal::is_of_first_release(StoredTask(folder).state);
  } catch (const Error&) {
    return false;  // there is no ready task's model; if there is a checkpoint, fit says what is wrong with it
  }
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
    const auto found = std::ranges::find_if(stored, [&](const NamedTensor& other) {
      const Shape& old = other.tensor.shape();
      return other.name == parameter.name &&
             old == (grows ? shape.with(0, std::min(old[0], shape[0])) : shape);
    });
    const bool is_head = std::ranges::any_of(task.heads, owns_it);
    if (found != stored.end() && !(is_head && task.has_new_targets)) {
      model.context().copy(found->tensor, parameter.tensor.slice(0, found->tensor.shape()[0]));
    } else {
      require(is_head, file, " has no ", parameter.name, " of shape ", shape,
              "; with --from, leave out the options that change the model's size or kind");
      model.context().log(LogLevel::info, concat(parameter.name, " starts anew, since the targets differ"));
    }
  }
}

/// Reserves the memory of the largest step, so that a shortage shows before training starts.
Trainer make_trainer(Task& task, Dataset& data, const Context& context) {
  const Model model = internal::build_model(task, context);
  Trainer trainer(model, task.loss(), internal::optimizer_of(task.settings()),
                  {.clip = task.settings().clip});
  if (data.start({.batch_size = task.settings().batch, .training = true}) > 0)
    trainer.reserve(data.deferred_largest());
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

/// Where a job's first weights come from.
struct Origin {
  explicit Origin(const TrainJob& job) {
    if (internal::StateDict::is_meant(job)) {
      state_dict.emplace(job.from, job.from_prefix);
    } else if (!job.from.empty()) {
      stored.emplace(job.from);
      require(job.settings.vectors.empty(), "--vectors would undo --from; give only one of them");
    }
  }

  std::unique_ptr<Task> make_task(const internal::TaskType& type, const Context& context,
                                  const TrainJob& job) const {
    Settings settings = job.settings;
    if (stored) internal::fill_unset(settings, internal::architecture_of(stored->settings));
    if (state_dict) internal::fill_unset(settings, state_dict->architecture(type));
    internal::refuse_idle_options(type, settings, job.reading);
    return stored ? stored->restore(context, settings) : type.make(context, settings);
  }

  std::optional<StoredTask> stored;
  std::optional<internal::StateDict> state_dict;
};

/// A task with its data, and a model that is ready to train. A refit is a second one.
struct Training {
  Training(std::unique_ptr<Task> made, const TrainJob& job, const Origin& origin, const Context& context)
      : task(std::move(made)),
        parts(task->prepare(job)),
        trainer(make_trainer_where_it_fits(*task, *parts.train.data, context)) {
    require(job.settings.class_weights.empty() || task->weighs_classes(),
            "--class-weights is for tagging and classifying with cross-entropy; leave it out");
    if (job.reading.burn_in.value_or(0) > 0 && !task->warms_up())
      context.log(LogLevel::warning, "--burn-in has no effect on this task and data");
    task->initialise(trainer.model());
    if (origin.stored &&
        !std::ranges::is_permutation(origin.stored->settings.quantiles, task->settings().quantiles))
      task->has_new_targets = true;
    if (origin.stored) start_from(*task, trainer.model(), origin.stored->file);
    if (origin.state_dict) origin.state_dict->start(trainer.model());
  }

  FitResult fit(const TrainJob& job, std::string_view name, const fs::path& folder, const TrainHooks& hooks) {
    const internal::Goal goal = task->goal();
    const Settings& settings = task->settings();
    FitOptions options{.epochs = settings.epochs,
                       .batch_size = settings.batch,
                       .schedule = internal::schedule_of(settings),
                       .validation = parts.valid.data.get(),
                       .monitor = goal.by_loss ? "loss" : goal.metric,
                       .higher_is_better = !goal.by_loss && goal.higher_is_better,
                       .patience = settings.patience,
                       .on_progress = hooks.on_progress,
                       .on_epoch = hooks.on_epoch,
                       .cancel = hooks.cancel,
                       .folder = folder,
                       .resume = job.resume && !folder.empty(),
                       .checkpoint_seconds = job.checkpoint_seconds,
                       .metadata = StoredTask::metadata(name, *task),
                       .keep_best = parts.picks_epoch};
    if (parts.valid.data) options.validate = [&] { return score(parts.valid, nullptr); };
    return trainer.fit(*parts.train.data, options);
  }

  /// Empty if there is no such part, or once it is cancelled.
  Metrics score(const internal::Part& part, internal::Figures* figures) {
    try {
      return part.data ? part.score(trainer, figures) : Metrics();
    } catch (const internal::Cancelled&) {
      return {};
    }
  }

  std::unique_ptr<Task> task;
  internal::Parts parts;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  Trainer trainer;
};

/// From a job to a filled run folder.
class Run {
 public:
  Run(const ContextOptions& machine, const TrainJob& job, const TrainHooks& hooks)
      : job_(job),
        hooks_(hooks),
        context_(recording_warnings(machine)),
        origin_(job),
        type_(task_type(job, origin_.stored)),
        leads_(!machine.group || machine.group->rank() == 0) {
    require(!job.backtest || type_.forecasts, "--backtest is for --task forecast, not ", type_.name);
    require(
        !job.refit || job.valid.empty() || (type_.forecasts && job.reading.history.empty()),
        "--refit trains on all of one file; add the rows of --valid to --data, and mark them with --split");
  }

  TrainResult run() {
    fs::path& folder = result_.run.folder;
    const fs::path earlier = !leads_ || !job_.resume ? ""
                             : job_.out.empty()      ? scan_runs(type_.name).second
                                                     : job_.out;
    begin(job_, on_any_rank(was_begun_by_first_release(earlier)));
    const auto start = training_->start;
    result_.run = internal::describe_run(type_.name, *training_->task, training_->trainer.model());
    if (leads_) folder = !job_.out.empty() ? job_.out : !earlier.empty() ? earlier : new_folder(type_.name);
    if (leads_) refuse_to_overwrite(folder);
    const internal::Parts& parts = training_->parts;
    note_part("training", parts.train);
    note_part("validation", parts.valid);
    note_part("test", parts.test);
    report_->findings = training_->task->findings;
    shown_ = parts.test.data ? &result_.test : parts.valid.data ? &result_.valid : &result_.train;
    if (hooks_.on_start) hooks_.on_start(result_.run);

    result_.fit = fit(job_, folder);
    if (leads_) folder_ = detail::Folder(folder);
    if (leads_ && type_.forecasts) internal::write_training_files(folder_, job_);
    if (calibrate()) save_model();
    score(parts.valid, result_.valid, "validation");
    if (!job_.refit || job_.test.empty()) score(parts.test, result_.test, "test");
    if (job_.refit && !on_any_rank(result_.fit.cancelled)) refit();
    score(training_->parts.train, result_.train, "training");
    if (!leads_) return result_;

    if (result_.fit.cancelled) {
      result_.train = result_.valid = result_.test = {};
      report_->figures = internal::Figures();
      report_->notice = "Stopped before the end; --resume goes on.";
    }
    result_.breakdowns = std::move(report_->figures.breakdowns);
    result_.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    internal::write_report(folder_, result_, job_, *report_);
    if (hooks_.on_end) hooks_.on_end(training_->trainer.model().context());
    return result_;
  }

 private:
  /// The report lists the warnings. One that a refit gives again is logged once.
  ContextOptions recording_warnings(ContextOptions machine) const {
    constexpr std::size_t max_warnings = 200;
    machine.log = [log = machine.log, content = report_](LogLevel level, std::string_view message) {
      std::vector<std::string>& warnings = content->warnings;
      if (level == LogLevel::warning && std::ranges::find(warnings, message) != warnings.end()) return;
      if (level == LogLevel::warning && warnings.size() < max_warnings) warnings.emplace_back(message);
      if (log) log(level, message);
    };
    return machine;
  }

  bool on_any_rank(bool holds) const {
    const std::optional<Group>& group = context_.options().group;
    return group ? group->any(holds) : holds;
  }

  void begin(const TrainJob& job, bool follows_first_release) {
    const std::unique_ptr<Task> first = training_ ? std::move(training_->task) : nullptr;
    training_.reset();  // so that two never take memory at once
    std::unique_ptr<Task> task = origin_.make_task(type_, context_, job);
    if (first) task->follow(*first);
    task->cancel = hooks_.cancel;
    task->follows_first_release = task->follows_first_release || follows_first_release;
    training_ = std::make_unique<Training>(std::move(task), job, origin_, context_);
  }

  void note_part(const char* name, const internal::Part& part) {
    if (!part.data) return;
    report_->parts.emplace_back(name, part.size);
    context_.log(LogLevel::info, concat(name, ": ", part.size));
  }

  FitResult fit(const TrainJob& job, const fs::path& folder) {
    try {
      return training_->fit(job, type_.name, folder, hooks_);
    } catch (const Diverged& divergence) {
      if (!leads_) throw;
      report_->notice = concat("Training diverged: ", divergence.what());
      internal::write_report(detail::Folder(result_.run.folder), result_, job_, *report_);
      throw Diverged(concat("training diverged: ", divergence.what(), ". The last good model is in ",
                            result_.run.folder));
    }
  }

  bool calibrate() {
    try {
      return leads_ && !result_.fit.cancelled &&
             training_->task->calibrate(training_->trainer.model(), training_->parts.valid);
    } catch (const internal::Cancelled&) {
      result_.fit.cancelled = true;
      return false;
    }
  }

  void save_model() const {
    detail::save_into(folder_, "model.safetensors", training_->trainer.model(),
                      StoredTask::metadata(type_.name, *training_->task));
  }

  /// The part that is shown also gives the report's figures, the backtest and the comparison with a baseline.
  void score(const internal::Part& part, Metrics& metrics, std::string_view name) {
    if (!leads_ || !part.data || result_.fit.cancelled) return;
    const bool is_shown = &metrics == shown_;
    std::optional<detail::AtomicFile> file;
    internal::PredictionWriter backtest([&](std::string_view text) { file->append(text); }, false);
    if (is_shown && job_.backtest) file.emplace(folder_, "backtest.csv");
    report_->figures.backtest = file ? &backtest : nullptr;
    metrics = training_->score(part, is_shown ? &report_->figures : nullptr);
    report_->figures.backtest = nullptr;
    result_.fit.cancelled = metrics.empty();
    if (!is_shown || result_.fit.cancelled) return;
    if (file) {
      backtest.finish();
      file->commit();
    }
    const internal::Goal goal = internal::with_better_baseline(training_->task->goal(), metrics);
    result_.run.baseline = goal.baseline;
    result_.run.baseline_method = goal.baseline_method;
    internal::warn_if_beaten(context_, goal, metrics, name);
  }

  /// A refit has a folder of its own within the run's, so that either training can be resumed.
  void refit() {
    TrainJob job = job_;
    job.settings = training_->task->settings();
    job.settings.epochs = std::max(result_.fit.best_epoch, 1);
    job.settings.patience = 0;
    job.reading.split = {1, 0, 0};
    if (!job.valid.empty()) job.reading.history = std::exchange(job.data, std::exchange(job.valid, {}));
    begin(job, training_->task->follows_first_release);
    note_part("refit", training_->parts.train);
    const fs::path folder = leads_ ? result_.run.folder / concat("refit-", job.settings.epochs) : "";
    result_.fit.cancelled = fit(job, folder).cancelled;
    if (!leads_ || result_.fit.cancelled) return;
    calibrate();
    save_model();
    report_->notice =
        concat("The saved model was then trained anew on all the data, for ", job.settings.epochs,
               " epochs. The curves, and the scores of parts that it has seen since, are the first model's.");
    score(training_->parts.test, result_.test, "test");
  }

  const TrainJob& job_;
  const TrainHooks& hooks_;
  // Shared with the context's log, which may outlive the run.
  std::shared_ptr<internal::ReportContent> report_ = std::make_shared<internal::ReportContent>();
  Context context_;
  Origin origin_;
  const internal::TaskType& type_;
  bool leads_;
  std::unique_ptr<Training> training_;
  detail::Folder folder_;
  TrainResult result_;
  const Metrics* shown_ =
      nullptr;  // of the test part, or else the validation part, or else the training part
};

}  // namespace

TrainResult train(const ContextOptions& machine, const TrainJob& job, const TrainHooks& hooks) {
  internal::check(job.settings);
  return Run(machine, job, hooks).run();
}

}  // namespace trainer
