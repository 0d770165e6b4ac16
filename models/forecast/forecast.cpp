#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/task_kind.hpp>
#include <trainer/layers.hpp>

#include "common/sequence_task.hpp"
#include "common/settings.hpp"
#include "forecast/calibration.hpp"
#include "forecast/display.hpp"
#include "forecast/history.hpp"
#include "forecast/scores.hpp"
#include "forecast/seasons.hpp"
#include "forecast/shape.hpp"
#include "forecast/smoothing.hpp"

namespace trainer::internal {
namespace {

/// The rows of a series up to its last target. Those after it are what the user wants forecast.
std::size_t known_rows(const SequenceData& data, std::size_t sequence) {
  return data.targets.width() == 0 ? 0 : data.length(sequence) - data.future_rows(sequence);
}

/// The next steps of one or several columns, from a window of the steps before.
class ForecastTask final : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  void follow(const Task& first) override {
    const auto& validated = dynamic_cast<const ForecastTask&>(first);
    shape_ = validated.shape_;
    shifts_ = validated.shifts_;
    smooths_ = validated.smooths_;
    is_refit_ = true;
  }

  Parts prepare(const TrainJob& job) override {
    SequenceData data = files_.read_training_file(job);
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
    if (shape_.own_spread < 1 && has_new_targets) {
      series->preprocessing.windows.spreads = shape_.spreads =
          ForecastWindows::usual_spreads(*series, ForecastWindows::origins_in(*series, rows[0]));
    }
    training_ = windows(series, rows[0], concat("the training part of ", job.data));
    choose_defaults(training_->size(), series->data.sequences());

    const auto held_out = [&](int index, const std::string& name) {
      if (std::ranges::all_of(rows[index], [](RowRange range) { return range.size() == 0; })) return Part();
      return part(windows(series, rows[index], concat("the ", name, " part of ", job.data)), rows[index],
                  rows[0]);
    };
    Parts parts{part(training_, rows[0], rows[0]), held_out(1, "validation"), held_out(2, "test")};
    warn_if(!parts.valid.data && job.valid.empty() && job.reading.split.empty(), job.data,
            " is too short to hold rows out for --horizon ", shape_.horizon, ", so all of it trains");
    for (const auto& [file, own] : {std::pair(&job.valid, &parts.valid), std::pair(&job.test, &parts.test)}) {
      if (file->empty()) continue;
      SequenceData next = files_.read({*file, job.reading}, Labels::required);
      *own = continued_part(next, earlier, *file);
      if (!follows_first_release) earlier.insert(earlier.begin(), std::move(next));
    }
    warn_if(!parts.valid.data && !is_refit_ && !settings().quantiles.empty(),
            "without a validation part the quantiles are not calibrated, and may be far too narrow");
    return parts;
  }

  Json state() const override {
    return marked(
        shape_.state(follows_first_release).set("targets", targets_.state()).set("input", encoder.state()));
  }
  bool needs_second_format() const override { return !follows_first_release; }

  void restore(const Json& state) override {
    shape_ = ForecastShape(state, follows_first_release);
    targets_ = Scaler(state["targets"]);
    encoder = InputEncoder(state["input"]);
    const auto is_column = [&](std::size_t column) { return column < encoder.width(); };
    require<DataError>(targets_.width() != 0 &&
                           shape_.spreads.size() == (shape_.own_spread < 1 ? targets_.width() : 0) &&
                           std::ranges::all_of(shape_.future, is_column),
                       "its columns and their scales don't agree");
    shape_.check(targets_.width());
  }

  Preprocessing preprocessing() const override {
    return shape_.preprocessing(encoder, targets_, settings().quantiles, follows_first_release);
  }

  std::vector<InputColumn> inputs() const override {
    auto columns = transformed(targets_.names, [](const std::string& name) { return InputColumn{name}; });
    std::ranges::move(encoder.columns(), std::back_inserter(columns));
    return columns;
  }
  std::vector<std::string> outputs() const override {
    return transformed(forecast_names(preprocessing()), &Predictions::Name::text);
  }

  void build(Model& model) override {
    const Preprocessing stated = preprocessing();
    int width = state_width_ = add_recurrent(model.layers(), input_width()).output();
    if (stated.fields.size() == 1 || !fits_head(stated, stated.fields[1])) {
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
    const Parameter &weight = heads[0]->parameters()[0], &bias = heads[0]->parameters()[1];
    const Tensor weights(weight.shape);
    if (smooths_ && fits_head(preprocessing(), shape_.past()))
      write_smoothing(*training_, shape_.season, weights, state_width_);
    model.context().copy(weights, weight.value);
    model.context().copy(Tensor(bias.shape), bias.value);
  }

  std::shared_ptr<Loss> loss() override {
    if (settings().quantiles.empty()) return regression_loss(settings());
    const std::vector<double> levels = preprocessing().windows.quantiles;
    return std::make_shared<QuantileLoss>(QuantileLoss::Options{{levels.begin(), levels.end()}});
  }

  /// The shifts go into the head's bias, so every form of the model has them.
  bool calibrate(const Model& model, const Part& valid) override {
    if (valid.data && !settings().quantiles.empty()) {
      auto& held_out = dynamic_cast<ForecastWindows&>(*valid.data);
      Calibration calibration(held_out);
      infer(model, held_out, [&](const Output& output) { calibration.add(output.example, output[0]); });
      shifts_ = calibration.shifts();
    }
    if (shifts_.empty()) return false;
    const Tensor& bias = heads[0]->parameters()[1].value;
    const Tensor shifted = model.context().download(bias);
    std::ranges::transform(shifted.values(), shifts_, shifted.data(), std::plus());
    model.context().copy(shifted, bias);
    return true;
  }

  Goal goal() const override {
    const bool has_quantiles = !settings().quantiles.empty();
    const std::string metric =
        !has_quantiles && (settings().loss.empty() || settings().loss == "mse") ? "mse" : "mase";
    Goal goal{metric,
              false,
              "naive_" + metric,
              "repeating the last value",
              has_quantiles,
              "seasonal_naive_" + metric,
              "repeating the last season"};
    if (shape_.period > 1) goal.swap_baselines();  // the one that the model starts from comes first
    return goal;
  }

  Part read(const Source& source) override {
    const SequenceData data = files_.read(source, Labels::required);
    // Without times, nothing shows that a file long enough to stand alone continues another.
    const bool wants_history =
        !data.timeline.times.empty() || has_fewer_rows(data, shape_.context() + shape_.horizon);
    return continued_part(data, files_.read_history(source, wants_history), source.name,
                          source.options.season);
  }

  void predict(const Model& model, const Source& source, Predictions& out) override {
    const int horizon = source.options.horizon > 0 ? source.options.horizon : shape_.horizon;
    require(horizon <= shape_.horizon, "the model forecasts up to --horizon ", shape_.horizon,
            "; train one for ", horizon, " steps");
    SequenceData data = source.samples.empty() ? files_.read(source, Labels::optional)
                                               : read_encoded(source, Labels::optional);
    if (source.samples.empty()) {
      const bool continues = !data.timeline.times.empty() || data.targets.width() == 0;
      files_.take_history(data,
                          files_.read_history(source, continues && has_fewer_rows(data, shape_.context())),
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
  static bool has_fewer_rows(const SequenceData& data, std::size_t rows) {
    return std::ranges::any_of(indices(data.sequences()),
                               [&](std::size_t sequence) { return known_rows(data, sequence) < rows; });
  }

  Part continued_part(SequenceData data, const std::vector<SequenceData>& earlier, const std::string& file,
                      int season = 0) const {
    const std::vector<std::size_t> added = files_.take_history(data, earlier, file);
    warn(encoder.adopt(data.inputs, file));
    std::vector<RowRange> scored = rows_of(data), reference = scored;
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
    shape_.choose(data, options, training, restored() || is_refit_, follows_first_release);
    require(shape_.future.empty() || encoder.preprocessing().whitening.empty(),
            "--whiten mixes the columns, so it can't take --future");
    context().log(LogLevel::info, concat("forecasting with --window ", shape_.window, ", --horizon ",
                                         shape_.horizon, " and --season ", shape_.season));
    findings.insert(findings.end(),
                    {{"window", concat(shape_.window)},
                     {"horizon", concat(shape_.horizon)},
                     {"season", concat(shape_.season)},
                     {"starts from", shape_.period > 1 ? "the last season" : "the last value"}});
  }

  void choose_defaults(std::size_t windows, std::size_t series) {
    Settings defaults{
        .model = "lstm", .hidden = 64, .dropout = 0.1, .batch = 32, .rate = 2e-3, .schedule = "cosine"};
    if (!follows_first_release) {
      defaults.batch = static_cast<int>(std::clamp<std::size_t>(std::bit_floor(windows / 1000), 32, 256));
      // Among many series, the squared errors of a few wild windows would outweigh the rest.
      if (settings().quantiles.empty()) defaults.loss = series > 1 ? "mae" : "mse";
      // A few windows can't teach the head everything from zero, so it starts from exponential smoothing.
      // That knows nothing of inputs known in advance. With those, the head instead gets a high rate, and a
      // layer too narrow to learn the windows by heart first.
      const bool are_few = windows < 1000;
      if (!is_refit_) smooths_ = are_few && shape_.future.empty();
      if (are_few && !shape_.future.empty()) defaults.hidden = 8, defaults.rate = 1e-2;
    }
    defaults.epochs = epochs_for(2000, windows, defaults.batch, 3, 300);
    use_defaults(defaults);
  }

  std::shared_ptr<Series> make_series(SequenceData data, const std::string& file) const {
    require<DataError>(data.targets.width() != 0, file,
                       " has no past values to forecast from; name a file that has them with --history");
    if (follows_first_release) data.targets.load();
    follows_first_release ? targets_.apply(data.targets, file) : targets_.check(data.targets, file);
    require<DataError>(shape_.cycles.empty() || data.timeline.dates, file,
                       " has no dates, which the model uses; name their column with --time");
    return std::make_shared<Series>(std::move(data), preprocessing(), follows_first_release);
  }

  std::shared_ptr<ForecastWindows> windows(const std::shared_ptr<Series>& series,
                                           std::span<const RowRange> rows, const std::string& name) const {
    auto origins = ForecastWindows::origins_in(*series, rows);
    require<DataError>(
        !origins.empty(), name, " has too few values for --horizon ", shape_.horizon, " after a history of ",
        shape_.context(),
        " rows; give more rows or the rows before them with --history, or change --horizon or --split");
    std::vector<bool> has_window(rows.size());
    for (const ForecastWindows::Origin& origin : origins) has_window[origin.sequence] = true;
    const auto first = std::ranges::find(has_window, false);
    if (first != has_window.end()) {
      context().log(LogLevel::warning,
                    concat(name, " leaves out ", std::ranges::count(has_window, false), " of ", rows.size(),
                           " series, which have too few rows there; the first is \"",
                           series_name(series->data, first - has_window.begin()), '"'));
    }
    return std::make_shared<ForecastWindows>(series, std::move(origins));
  }

  /// The errors are measured against the `reference` rows.
  Part part(const std::shared_ptr<ForecastWindows>& all, std::span<const RowRange> rows,
            std::span<const RowRange> reference, int season = 0) const {
    const SequenceData& data = all->series().data;
    if (season != 0) require_range("--season", season, 1, max_forecast_steps);
    if (season == 0) season = shape_.season > 0 ? shape_.season : find_season(data, reference);
    const bool one_scale = follows_first_release || (data.sequences() == 1 && !shape_.scales_numbers);
    const ErrorScales scales(all->series(), reference, season,
                             one_scale ? targets_.deviations : std::vector<double>());
    return {all,
            [=, this](Trainer& trainer, Figures* figures) { return score(trainer, *all, scales, figures); },
            concat(describe_rows(data, rows, "series"), "; ", all->size(),
                   all->size() == 1 ? " forecast" : " forecasts")};
  }

  Metrics score(Trainer& trainer, ForecastWindows& all, const ErrorScales& scales, Figures* figures) const {
    ForecastScores scores(all, scales);
    std::optional<ForecastPlots> plots;
    std::optional<ForecastRows> backtest;
    if (figures != nullptr) plots.emplace(all, scales.season);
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
      require<DataError>(shape_.future.empty() || later >= static_cast<std::size_t>(shape_.horizon), name(),
                         " has ", later, " rows after its last target, and the model needs ", shape_.horizon,
                         " with the inputs known in advance; add them, with the targets left empty");
      short_ones += known < static_cast<std::size_t>(shape_.context());
      unfinished += later > 0 && shape_.future.empty();
      ends.push_back({sequence, static_cast<std::uint32_t>(data.starts[sequence] + known)});
    }
    warn_if(short_ones > 0, file, ": ", short_ones, " series have fewer rows than the ", shape_.context(),
            " that the model reads, so their first row is repeated");
    warn_if(unfinished > 0, file,
            ": the last rows have no target values, so the forecast starts after the last row that has");
    return ends;
  }

  ForecastShape shape_;
  Scaler targets_;
  std::vector<float> shifts_;  // of the quantiles
  std::shared_ptr<ForecastWindows> training_;
  bool smooths_ = false;  // whether the head starts from exponential smoothing
  bool is_refit_ = false;
  int state_width_ = 0;  // of the head's first inputs, the recurrent state
  SeriesFiles files_{context(), encoder, shape_};
};

}  // namespace

const TaskType forecast_task{
    .name = name_of(TaskKind::forecast), .make = make_task<ForecastTask>, .forecasts = true};

}  // namespace trainer::internal
