#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <optional>
#include <system_error>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "common/sequence_task.hpp"
#include "common/settings.hpp"
#include "forecast/display.hpp"
#include "forecast/history.hpp"
#include "forecast/scores.hpp"
#include "forecast/seasons.hpp"

namespace trainer::internal {
namespace {

using detail::concat;
using Counts = std::vector<std::size_t>;

constexpr int max_steps = 65'536;
constexpr std::int64_t max_values = 1 << 24;  // of a window or a horizon, over all targets
constexpr std::int64_t max_direct_weights = 1 << 22;

/// The rows of a series up to its last target. Those after it are what the user wants forecast.
std::size_t known_rows(const SequenceData& data, std::size_t sequence) {
  return data.targets.width() == 0 ? 0 : data.length(sequence) - data.future_rows(sequence);
}

/// The next steps of one or several columns, from a window of the steps before.
class ForecastTask final : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  Parts prepare(const TrainJob& job) override {
    SequenceData data = read_training_file(job);
    std::vector<SequenceData> earlier;
    if (!follows_first_release && (!job.valid.empty() || !job.test.empty())) earlier.push_back(data);
    if (job.reading.horizon != 0 || shape_.horizon == 0)
      shape_.horizon = job.reading.horizon != 0 ? job.reading.horizon : 1;
    const TimeSplit rows = follows_first_release ? split_by_date(data, job)
                                                 : split_by_time(data, job, std::max(shape_.horizon, 1));
    encode_training_file(data, rows[0], job.data);
    has_new_targets = targets_.differs_from(data.targets);
    if (has_new_targets) targets_ = Scaler(data.targets, rows[0]);
    choose_shape(data, job.reading, rows[0]);

    const auto series = make_series(std::move(data), job.data);
    const auto train = windows(series, rows[0], concat("the training part of ", job.data));
    if (shape_.own_spread < 1 && has_new_targets) {
      shape_.spreads.clear();
      for (std::size_t target = 0; target < targets_.width(); ++target)
        shape_.spreads.push_back(train->usual_spread(target));
      series->preprocessing.windows = shape_;
    }
    choose_defaults(train->size());

    const auto held_out = [&](int index, const std::string& name) {
      if (std::ranges::all_of(rows[index], [](RowRange range) { return range.size() == 0; })) return Part();
      return part(windows(series, rows[index], concat("the ", name, " part of ", job.data)), rows[index],
                  rows[0]);
    };
    Parts parts{part(train, rows[0], rows[0]), held_out(1, "validation"), held_out(2, "test")};
    if (!parts.valid.data && job.valid.empty() && job.reading.split.empty())
      warn({concat(job.data, " is too short to hold rows out for --horizon ", shape_.horizon,
                   ", so all of it trains")});
    for (const auto& [file, own] : {std::pair(&job.valid, &parts.valid), std::pair(&job.test, &parts.test)}) {
      if (file->empty()) continue;
      SequenceData next = read_series({*file, job.reading}, Labels::required);
      *own = continued_part(next, earlier, *file);
      if (!follows_first_release) earlier.insert(earlier.begin(), std::move(next));
    }
    return parts;
  }

  Json state() const override {
    Json state =
        Json().set("window", shape_.window).set("horizon", shape_.horizon).set("seasons", shape_.cycles);
    state.set("spreads", shape_.spreads).set("own_spread", shape_.own_spread);
    if (!follows_first_release) {
      state.set("season", season_)
          .set("period", shape_.period)
          .set("scales_numbers", shape_.scales_numbers)
          .set("future", shape_.future);
    }
    return marked(state.set("targets", targets_.state()).set("input", encoder.state()));
  }
  bool needs_second_format() const override { return !follows_first_release; }

  void restore(const Json& state) override {
    shape_ = {state["window"].as<int>(), state["horizon"].as<int>(),
              state["seasons"].as<std::vector<double>>()};
    targets_ = Scaler(state["targets"]);
    encoder = InputEncoder(state["input"]);
    shape_.spreads = state["spreads"].as<std::vector<double>>();
    shape_.own_spread = state["own_spread"].as<double>();
    if (!follows_first_release) {
      season_ = state["season"].as<int>();
      shape_.period = state["period"].as<int>();
      shape_.scales_numbers = state["scales_numbers"].as<bool>();
      shape_.future = state["future"].as<std::vector<std::int64_t>>();
    }
    const auto is_column = [&](std::size_t column) { return column < encoder.width(); };
    if (targets_.width() == 0 || shape_.spreads.size() != (shape_.own_spread < 1 ? targets_.width() : 0) ||
        !std::ranges::all_of(shape_.future, is_column))
      throw DataError("its columns and their scales don't agree");
    check_steps();
  }

  /// The head also sees the targets' past and the inputs known in advance directly, since what is linear in
  /// them, as most of a season is, needn't pass through the recurrent state.
  Preprocessing preprocessing() const override {
    using enum Features;
    Preprocessing all =
        encoder.preprocessing({history, numbers, categories, future_numbers, future_categories, phases});
    all.targets = targets_;
    all.windows = shape_;
    if (!follows_first_release) {  // each window scales itself
      std::ranges::fill(all.targets.means, 0);
      std::ranges::fill(all.targets.deviations, 1);
    }
    std::vector<double>& levels = all.windows.quantiles = settings().quantiles;
    if (!levels.empty()) levels.push_back(0.5);
    std::ranges::sort(levels);
    levels.erase(std::unique(levels.begin(), levels.end()), levels.end());

    if (shape_.period > 1) all.fields[0].features.push_back(seasonal_changes);
    const detail::Field past{"past", {shape_.period > 1 ? seasonal_changes : history}, shape_.window};
    const detail::Field future{"future",
                               {future_numbers, future_categories},
                               std::min(shape_.window, shape_.horizon + shape_.period)};
    if (follows_first_release || is_direct(all, past)) all.fields.push_back(past);
    if (!shape_.future.empty() && is_direct(all, future)) all.fields.push_back(future);
    return all;
  }

  std::vector<InputColumn> inputs() const override {
    std::vector<InputColumn> columns;
    columns.reserve(targets_.width() + encoder.width());
    for (const std::string& target : targets_.names) columns.push_back({target});
    std::ranges::move(encoder.columns(), std::back_inserter(columns));
    return columns;
  }
  std::vector<std::string> outputs() const override {
    std::vector<std::string> names;
    for (const Predictions::Name& name : forecast_names(preprocessing())) names.push_back(name.text);
    return names;
  }

  void build(Model& model) override {
    const Preprocessing stated = preprocessing();
    int width = add_recurrent(model, input_width()).output();
    if (stated.fields.size() == 1 || !is_direct(stated, stated.fields[1])) {
      model.add<FinalState>();
    } else {
      auto& summary = model.add<Concat>();
      summary.branch().add<FinalState>();
      for (const detail::Field& field : std::span(stated.fields).subspan(1)) {
        summary.branch().add<Input>({field.name});
        width += stated.width(field);
      }
    }
    add_head(model, width, static_cast<int>(output_width(stated)), false);
  }

  /// With a head of zeros, training starts from the baseline.
  void initialise(const Model& model) override {
    for (const Parameter& parameter : heads[0]->parameters())
      model.context().copy(Tensor(parameter.shape), parameter.value);
  }

  std::shared_ptr<Loss> loss() override {
    if (settings().quantiles.empty()) return regression_loss(settings());
    const std::vector<double> levels = preprocessing().windows.quantiles;
    return std::make_shared<QuantileLoss>(QuantileLoss::Options{{levels.begin(), levels.end()}});
  }

  Goal goal() const override {
    const bool has_quantiles = !settings().quantiles.empty();
    const std::string metric =
        !has_quantiles && (settings().loss.empty() || settings().loss == "mse") ? "mse" : "mase";
    return {metric,
            false,
            "naive_" + metric,
            "repeating the last value",
            has_quantiles,
            "seasonal_naive_" + metric,
            "repeating the last season"};
  }

  Part read(const Source& source) override {
    const SequenceData data = read_series(source, Labels::required);
    // Without times, nothing shows that a file long enough to stand alone continues another.
    const bool wants_history =
        !data.timeline.times.empty() || has_fewer_rows(data, shape_.context() + shape_.horizon);
    return continued_part(data, read_history(source, wants_history), source.name, source.options.season);
  }

  void predict(const Model& model, const Source& source, Predictions& out) override {
    const int horizon = source.options.horizon > 0 ? source.options.horizon : shape_.horizon;
    if (horizon > shape_.horizon)
      throw InvalidArgument(concat("the model forecasts up to --horizon ", shape_.horizon, "; train one for ",
                                   horizon, " steps"));
    SequenceData data = source.samples.empty() ? read_series(source, Labels::optional)
                                               : read_encoded(source, Labels::optional);
    if (source.samples.empty()) {
      const bool continues = !data.timeline.times.empty() || data.targets.width() == 0;
      take_history(data, read_history(source, continues && has_fewer_rows(data, shape_.context())),
                   source.name);
      warn(encoder.adopt(data.inputs, source.name));
    }
    const auto series = make_series(std::move(data), source.name);
    ForecastWindows all(series, ends_of(series->data, source.name));
    const ForecastRows rows(all, false, out);
    std::vector<double> forecasts;
    infer(model, all, [&](const Output& output) {
      all.decode(output.example, output[0], forecasts);
      rows.add(output.example, forecasts, horizon);
    });
  }

 private:
  static std::int64_t output_width(const Preprocessing& stated) {
    return stated.windows.horizon * std::ssize(stated.targets.names) *
           std::max<std::int64_t>(std::ssize(stated.windows.quantiles), 1);
  }
  static bool is_direct(const Preprocessing& stated, detail::Field field) {
    const std::int64_t steps = std::exchange(field.flat_steps, 0);
    return steps * stated.width(field) <= max_direct_weights / output_width(stated);
  }
  static bool has_fewer_rows(const SequenceData& data, std::size_t rows) {
    return std::ranges::any_of(all_sequences(data),
                               [&](std::size_t sequence) { return known_rows(data, sequence) < rows; });
  }

  SequenceData read_series(Source source, Labels labels, bool quietly = false) const {
    if (source.options.future.empty()) {
      const std::vector<InputColumn> columns = encoder.columns();
      for (const std::int64_t column : shape_.future) source.options.future.push_back(columns[column].name);
    }
    SequenceData data = open_sequences(source.name, encoder.options_for(source.options), labels);
    if (!quietly) warn(data.warnings);
    data.inputs.load();
    data.targets.load();
    return data;
  }

  /// With --history, the two files as one.
  SequenceData read_training_file(const TrainJob& job) const {
    const std::string& history = job.reading.history;
    SequenceData first =
        read_series({history.empty() ? job.data.string() : history, job.reading}, Labels::required);
    if (history.empty()) return first;
    first.options.whiten = false;
    SequenceData data =
        read_series({job.data, InputEncoder(first, {}).options_for(job.reading)}, Labels::required);
    Counts added(data.sequences());
    prepend_history(first, data, added);
    if (data.sequences() - std::ranges::count(added, 0) < first.sequences())
      throw DataError(concat(job.data, " doesn't continue every series of ", history,
                             "; put all rows to train on in one file"));
    return data;
  }

  /// The file of --history, or else, if they are `wanted`, the training files that are still there. Latest
  /// first.
  std::vector<SequenceData> read_history(const Source& source, bool wanted) const {
    if (!source.options.history.empty())
      return {read_series({source.options.history, source.options}, Labels::required)};
    std::vector<SequenceData> earlier;
    for (auto file = source.training_files.rbegin(); wanted && file != source.training_files.rend(); ++file) {
      try {
        if (std::error_code absent; std::filesystem::is_regular_file(*file, absent))
          earlier.push_back(read_series({*file, source.options}, Labels::required, true));
      } catch (const DataError& error) {
        warn({concat("the training file gives no history: ", error.what())});
      }
    }
    return earlier;
  }

  /// Returns how many rows each series has gained.
  Counts take_history(SequenceData& data, const std::vector<SequenceData>& earlier,
                      const std::string& file) const {
    Counts added(data.sequences());
    for (const SequenceData& history : earlier) prepend_history(history, data, added);
    if (const std::size_t count = added.size() - std::ranges::count(added, 0); count > 0)
      context().log(LogLevel::info, concat(file, " continues ", count,
                                           " series of the data before it, which gives their history"));
    return added;
  }

  Part continued_part(SequenceData data, const std::vector<SequenceData>& earlier, const std::string& file,
                      int season = 0) const {
    const Counts added = take_history(data, earlier, file);
    warn(encoder.adopt(data.inputs, file));
    std::vector<RowRange> scored = rows_of(data, all_sequences(data)), reference = scored;
    for (std::size_t i = 0; i < added.size(); ++i) {
      // Without a history, a series' first window can only serve as one.
      const std::size_t unscored = added[i] > 0 || follows_first_release ? added[i] : shape_.context();
      scored[i].first = std::min(scored[i].first + unscored, scored[i].end);
      if (added[i] > 0) reference[i].end = scored[i].first;
    }
    return part(windows(make_series(std::move(data), file), scored, file), scored, reference, season);
  }

  void choose_shape(const SequenceData& data, const DataOptions& options,
                    std::span<const RowRange> training) {
    std::int64_t longest = 0;
    for (const RowRange& rows : training) longest = std::max<std::int64_t>(longest, rows.size());
    if (options.window != 0) shape_.window = options.window;
    if (options.season != 0) season_ = options.season;
    if (season_ == 0) season_ = find_season(data, training);
    const bool chooses_window = shape_.window == 0;
    if (chooses_window) shape_.window = 1;
    check_steps();
    if (!restored()) shape_.cycles = find_cycles(data.timeline, training);
    const bool chooses = !restored() && !follows_first_release;
    const bool seasonal =
        chooses && season_ > 1 && season_beats_last_value(data.targets, training, season_, shape_.horizon);

    if (chooses_window) {
      const int months = data.timeline.months;
      std::int64_t wanted = std::max<std::int64_t>(months > 0 ? std::max(24 / months, 8) : 48,
                                                   std::min(shape_.horizon * (months > 0 ? 2 : 4), 512));
      if (seasonal)
        wanted = std::max<std::int64_t>(wanted, std::min(7 * season_, 512));  // of hours, that is a week
      shape_.window = static_cast<int>(std::clamp<std::int64_t>(longest / 4, 2, wanted));
      if (!data.options.future.empty()) shape_.window = std::max(shape_.window, shape_.horizon);
    } else if (longest < std::int64_t{shape_.window} + shape_.horizon) {
      throw DataError(concat("the training part has no series of ",
                             std::int64_t{shape_.window} + shape_.horizon,
                             " rows; lower --window or --horizon, or give more rows"));
    }
    if (seasonal && longest >= shape_.window + 2 * season_ + shape_.horizon) shape_.period = season_;
    if (!restored() && follows_first_release) shape_.own_spread = 0.9;
    if (chooses && !data.options.future.empty() && data.sequences() == 1) {
      // An event's effect then has one size, also after a window without such an event.
      shape_.own_spread = 0;
      shape_.period = 1;
    }
    if (chooses) shape_.scales_numbers = data.sequences() > 1;
    if (!data.options.future.empty()) choose_future(data);
    check_steps();
    context().log(LogLevel::info, concat("forecasting with --window ", shape_.window, ", --horizon ",
                                         shape_.horizon, " and --season ", season_));
    findings.insert(findings.end(),
                    {{"window", concat(shape_.window)},
                     {"horizon", concat(shape_.horizon)},
                     {"season", concat(season_)},
                     {"starts from", shape_.period > 1 ? "the last season" : "the last value"}});
  }

  void choose_future(const SequenceData& data) {
    if (follows_first_release)
      throw InvalidArgument("a model of release 0.1 can't take --future; train a new one");
    if (!encoder.preprocessing().whitening.empty())
      throw InvalidArgument("--whiten mixes the columns, so it can't take --future");
    if (shape_.window < shape_.horizon)
      throw InvalidArgument("with --future, --window must be at least --horizon");
    shape_.future.clear();
    for (std::size_t column = 0; column < data.inputs.width(); ++column) {
      if (std::ranges::count(data.options.future, data.inputs.columns[column].name) > 0)
        shape_.future.push_back(column);
    }
  }

  void choose_defaults(std::size_t windows) {
    const bool first = follows_first_release;
    const int batch =
        first ? 32 : static_cast<int>(std::clamp<std::size_t>(std::bit_floor(windows / 1000), 32, 256));
    use_defaults({.model = "lstm",
                  .hidden = 64,
                  .dropout = 0.1,
                  .epochs = epochs_for(2000, windows, batch, 3, 300),
                  .batch = batch,
                  .rate = 2e-3,
                  .schedule = "cosine",
                  .loss = first || !settings().quantiles.empty() ? "" : "mae"});
  }

  void check_steps() const {
    const auto most = std::min<std::int64_t>(max_steps, max_values / std::ssize(targets_.names));
    for (const auto& [option, steps] :
         {std::pair("--window", shape_.window), std::pair("--horizon", shape_.horizon),
          std::pair("--season", season_ != 0 ? season_ : 1), std::pair("the period", shape_.period)}) {
      if (steps < 1 || steps > most)
        throw InvalidArgument(concat(option, " must be from 1 to ", most, ", not ", steps));
    }
  }

  std::shared_ptr<Series> make_series(SequenceData data, const std::string& file) const {
    if (data.targets.width() == 0)
      throw DataError(file +
                      " has no past values to forecast from; name a file that has them with --history");
    follows_first_release ? targets_.apply(data.targets, file) : targets_.check(data.targets, file);
    if (!shape_.cycles.empty() && !data.timeline.dates)
      throw DataError(file + " has no dates, which the model uses; name their column with --time");
    return std::make_shared<Series>(std::move(data), preprocessing(), follows_first_release);
  }

  std::shared_ptr<ForecastWindows> windows(const std::shared_ptr<Series>& series,
                                           std::span<const RowRange> rows, const std::string& name) const {
    auto origins = ForecastWindows::origins_in(*series, rows);
    if (origins.empty()) {
      throw DataError(concat(
          name, " has too few values for --horizon ", shape_.horizon, " after a history of ",
          shape_.context(),
          " rows; give more rows or the rows before them with --history, or change --horizon or --split"));
    }
    std::vector<bool> has_window(rows.size());
    for (const ForecastWindows::Origin& origin : origins) has_window[origin.sequence] = true;
    if (const auto left_out = std::ranges::count(has_window, false); left_out > 0) {
      warn({concat(name, " leaves out ", left_out, " of ", rows.size(),
                   " series, which have too few rows there; the first is \"",
                   series_name(series->data, std::ranges::find(has_window, false) - has_window.begin()),
                   '"')});
    }
    return std::make_shared<ForecastWindows>(series, std::move(origins));
  }

  /// The errors are measured against the `reference` rows.
  Part part(const std::shared_ptr<ForecastWindows>& all, std::span<const RowRange> rows,
            std::span<const RowRange> reference, int season = 0) const {
    const SequenceData& data = all->series().data;
    if (season < 0 || season > max_steps)
      throw InvalidArgument(concat("--season must be from 1 to ", max_steps, ", not ", season));
    if (season == 0) season = season_ > 0 ? season_ : find_season(data, reference);
    const bool one_scale = follows_first_release || (data.sequences() == 1 && !shape_.scales_numbers);
    const Yardsticks yardsticks(all->series(), reference, season,
                                one_scale ? targets_.deviations : std::vector<double>());
    return {
        all,
        [=, this](Trainer& trainer, Figures* figures) { return score(trainer, *all, yardsticks, figures); },
        concat(describe_rows(data, rows, "series"), "; ", all->size(),
               all->size() == 1 ? " forecast" : " forecasts")};
  }

  Metrics score(Trainer& trainer, ForecastWindows& all, const Yardsticks& yardsticks,
                Figures* figures) const {
    ForecastScores scores(all, yardsticks);
    std::optional<ForecastPlots> plots;
    std::optional<ForecastRows> backtest;
    if (figures != nullptr) plots.emplace(all, yardsticks.season);
    if (figures != nullptr && figures->backtest != nullptr) backtest.emplace(all, true, *figures->backtest);
    std::vector<double> forecasts;
    const Totals totals = evaluate(trainer, all, [&](const Output& output) {
      all.decode(output.example, output[0], forecasts);
      scores.add(output.example, forecasts);
      if (plots) plots->add(output.example, forecasts);
      if (backtest) backtest->add(output.example, forecasts, shape_.horizon);
    });
    if (plots) {
      figures->plots = std::move(plots->plots);
      figures->breakdowns = scores.breakdowns();
    }
    return scores.metrics(totals.count > 0 ? totals.mean_loss() : 0);  // constant windows count for nothing
  }

  std::vector<ForecastWindows::Origin> ends_of(const SequenceData& data, const std::string& file) const {
    std::vector<ForecastWindows::Origin> ends;
    std::size_t short_ones = 0, unfinished = 0;
    for (std::uint32_t sequence = 0; sequence < data.sequences(); ++sequence) {
      const std::size_t known = known_rows(data, sequence), later = data.length(sequence) - known;
      const auto name = [&] { return concat(file, ": series \"", series_name(data, sequence), '"'); };
      if (known == 0) throw DataError(name() + " has no past values to forecast from");
      if (!shape_.future.empty() && later < static_cast<std::size_t>(shape_.horizon)) {
        throw DataError(concat(name(), " has ", later, " rows after its last target, and the model needs ",
                               shape_.horizon,
                               " with the inputs known in advance; add them, with the targets left empty"));
      }
      short_ones += known < static_cast<std::size_t>(shape_.context());
      unfinished += later > 0 && shape_.future.empty();
      ends.push_back({sequence, static_cast<std::uint32_t>(data.starts[sequence] + known)});
    }
    if (short_ones > 0)
      warn({concat(file, ": ", short_ones, " series have fewer rows than the ", shape_.context(),
                   " that the model reads, so their first row is repeated")});
    if (unfinished > 0)
      warn({file +
            ": the last rows have no target values, so the forecast starts after the last row that has"});
    return ends;
  }

  detail::Windows shape_;
  int season_ = 0;  // that scores go by; 0 until it is known
  Scaler targets_;
};

}  // namespace

std::unique_ptr<Task> make_forecast_task(Context context, Settings settings) {
  return std::make_unique<ForecastTask>(std::move(context), std::move(settings));
}

}  // namespace trainer::internal
