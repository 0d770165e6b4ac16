#include <algorithm>
#include <cmath>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "common/errors.hpp"
#include "common/sequence_task.hpp"
#include "forecast/forecast_windows.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

constexpr int max_steps = 65'536;
constexpr std::int64_t max_values = 1 << 24;  // of a window or a horizon, over all targets
constexpr std::int64_t max_direct_weights = 1 << 22;

/// The day, the week and the year, where training has several of each and several steps in each.
std::vector<double> find_seasons(const Timeline& timeline, std::span<const RowRange> training) {
  double span = 0;
  for (const RowRange& rows : training) {
    if (timeline.dates && rows.size() > 0)
      span = std::max(span, timeline.times[rows.end - 1] - timeline.times[rows.first]);
  }
  std::vector<double> seasons;
  for (const double days : {1.0, 7.0, 365.2425}) {
    const double season = days * 86400;
    if (span >= 3 * season && timeline.step * 3 <= season) seasons.push_back(season);
  }
  return seasons;
}

/// The next steps of one or several columns, from a window of the steps before.
class ForecastTask final : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  Parts prepare(const TrainJob& job) override {
    SequenceData data = read_file(job.data, job.reading, "forecast", Labels::required);
    const auto parts = split_by_time(data, job);
    encode_training_file(data, parts[0], job.data);
    if (!restored()) {
      targets_ = Scaler(data.targets, parts[0]);
      shape_.seasons = find_seasons(data.timeline, parts[0]);
    }
    choose_steps(job.reading, data.timeline, parts[0]);
    const auto series = make_series(std::move(data), job.data);
    const auto train = windows(series, parts[0], concat("the training part of ", job.data));
    for (std::size_t target = 0; !restored() && target < targets_.width(); ++target)
      shape_.spreads.push_back(train->usual_spread(target));
    series->preprocessing.windows = shape_;
    use_defaults({.model = "lstm",
                  .hidden = 64,
                  .dropout = 0.1,
                  .epochs = epochs_for(2000, train->size(), 32, 3, 300),
                  .rate = 2e-3,
                  .schedule = "cosine"});

    const auto held_out = [&](int index, const std::string& name) {
      const bool wanted = std::any_of(parts[index].begin(), parts[index].end(),
                                      [](RowRange rows) { return rows.size() > 0; });
      return wanted ? part(windows(series, parts[index], concat("the ", name, " part of ", job.data)))
                    : Part();
    };
    return with_files({part(train), held_out(1, "validation"), held_out(2, "test")}, job);
  }

  Json state() const override {
    return Json()
        .set("window", shape_.window)
        .set("horizon", shape_.horizon)
        .set("seasons", shape_.seasons)
        .set("spreads", shape_.spreads)
        .set("own_spread", shape_.own_spread)
        .set("targets", targets_.state())
        .set("input", encoder.state());
  }

  void restore(const Json& state) override {
    shape_ = {state["window"].as<int>(), state["horizon"].as<int>(),
              state["seasons"].as<std::vector<double>>(), state["spreads"].as<std::vector<double>>(),
              state["own_spread"].as<double>()};
    targets_ = Scaler(state["targets"]);
    encoder = InputEncoder(state["input"]);
    if (targets_.width() == 0 || shape_.spreads.size() != targets_.width())
      throw DataError("its targets and their scales don't agree");
    check_steps();
  }

  Preprocessing preprocessing() const override {
    Preprocessing all =
        encoder.preprocessing({Features::history, Features::numbers, Features::categories, Features::phases});
    all.fields.push_back({"past", {Features::history}, true});
    all.targets = targets_;
    all.windows = shape_;
    return all;
  }

  /// The head also sees the targets' past directly, since what is linear in it, as most of a season is,
  /// needn't pass through the recurrent state.
  void build(Model& model) override {
    const int targets = static_cast<int>(targets_.width());
    int width = add_recurrent(model, input_width()).output();

    if (std::int64_t{shape_.window} * targets * shape_.horizon * targets <= max_direct_weights) {
      auto& summary = model.add<Concat>();
      summary.branch().add<FinalState>();
      summary.branch().add<Input>({"past"});
      width += shape_.window * targets;
    } else {
      model.add<FinalState>();
    }

    add_head(model, width, shape_.horizon * targets);
  }

  /// With a head of zeros, training starts from the baseline.
  void initialise(const Model& model) override {
    for (const Parameter& parameter : heads[0]->parameters())
      model.context().copy(Tensor(parameter.shape), parameter.value);
  }

  std::shared_ptr<Loss> loss() override { return std::make_shared<MeanSquaredError>(); }

  Goal goal() const override { return {"mse", false, "naive_mse", "repeating the last value"}; }

  Part read(const std::string& file, const DataOptions& options) override {
    const auto series = make_series(read_encoded(file, options, Labels::required), file);
    return part(windows(series, rows_of(series->data, all_sequences(series->data)), file));
  }

  Metrics score(Trainer& trainer, ForecastWindows& all, Figures* figures) const {
    const Table& truth = all.series().data.targets;
    Errors errors;
    const Totals totals = evaluate(trainer, all, [&](const Output& output) {
      for_each_forecast(all, output, [&](int step, std::size_t target, double guess, double last) {
        errors.add(truth.at(all.origin(output.example).row + step, target), guess, last,
                   targets_.deviations[target]);
        if (figures != nullptr) plot(*figures, all, output.example, step, target, guess, last);
      });
    });
    return errors.metrics(totals.mean_loss());
  }

  void predict(const Model& model, const std::string& file, const DataOptions& options,
               Predictions& out) override {
    const auto series = make_series(read_encoded(file, options, Labels::optional), file);
    const SequenceData& data = series->data;
    ForecastWindows all(series, ends_of(data, file));
    const int horizon = options.horizon > 0 ? options.horizon : shape_.horizon;
    if (horizon > shape_.horizon) {
      throw InvalidArgument(concat("the model forecasts up to --horizon ", shape_.horizon, "; train one for ",
                                   horizon, " steps"));
    }
    const bool named = data.sequences() > 1 || !data.ids.empty();
    const std::vector<double>& times = data.timeline.times;
    std::vector<std::string> header{times.empty()                   ? "step"
                                    : data.options.time.size() == 1 ? data.options.time[0]
                                                                    : "time"};
    if (named) header.insert(header.begin(), data.ids.empty() ? "sequence" : data.options.id);
    header.insert(header.end(), targets_.names.begin(), targets_.names.end());
    out.start(header);

    infer(model, all, [&](const Output& output) {
      const std::size_t example = output.example;
      std::vector<std::vector<Json>> rows(shape_.horizon);
      for (int step = 0; step < horizon; ++step) {
        if (named) rows[step].push_back(name_of(data, example));
        rows[step].push_back(
            times.empty() ? Json(all.origin(example).row - data.starts[example] + step + 1)
                          : time_cell(data.timeline,
                                      data.timeline.after(times[all.origin(example).row - 1], step + 1)));
      }
      for_each_forecast(all, output, [&](int step, std::size_t target, double guess, double /*last*/) {
        rows[step].emplace_back(targets_.original(target, guess));
      });
      for (int step = 0; step < horizon; ++step) out.row(rows[step]);
    });
  }

 private:
  Part part(const std::shared_ptr<ForecastWindows>& all) const {
    return {all, [this, all](Trainer& trainer, Figures* figures) { return score(trainer, *all, figures); }};
  }

  void choose_steps(const DataOptions& options, const Timeline& timeline,
                    std::span<const RowRange> training) {
    if (options.horizon != 0 || shape_.horizon == 0)
      shape_.horizon = options.horizon != 0 ? options.horizon : 1;
    if (options.window != 0) shape_.window = options.window;
    if (shape_.window == 0) {
      std::int64_t longest = 0;
      for (const RowRange& rows : training) longest = std::max<std::int64_t>(longest, rows.size());
      const std::int64_t usual = timeline.months > 0 ? std::max(24 / timeline.months, 8) : 48;
      const std::int64_t wanted = std::max<std::int64_t>(
          usual, std::min<std::int64_t>(shape_.horizon * (timeline.months > 0 ? 2LL : 4LL), 512));
      shape_.window = static_cast<int>(std::clamp<std::int64_t>(longest / 4, 2, wanted));
      context().log(LogLevel::info,
                    concat("forecasting with --window ", shape_.window, " and --horizon ", shape_.horizon));
    } else if (std::all_of(training.begin(), training.end(), [&](RowRange rows) {
                 return static_cast<std::int64_t>(rows.size()) < std::int64_t{shape_.window} + shape_.horizon;
               })) {
      throw DataError(concat("the training part has no series of ",
                             std::int64_t{shape_.window} + shape_.horizon,
                             " rows; lower --window or --horizon, or give more rows"));
    }
    check_steps();
  }

  void check_steps() const {
    for (const auto& [option, steps] :
         {std::pair("--window", shape_.window), std::pair("--horizon", shape_.horizon)}) {
      const auto most = std::min<std::int64_t>(max_steps, max_values / std::ssize(targets_.names));
      if (steps < 1 || steps > most)
        throw InvalidArgument(concat(option, " must be from 1 to ", most, ", not ", steps));
    }
  }

  std::shared_ptr<Series> make_series(SequenceData data, const std::string& file) const {
    targets_.apply(data.targets, file);
    if (!shape_.seasons.empty() && !data.timeline.dates) {
      throw DataError(file + " has no dates, which the model uses; name their column with --time");
    }
    return std::make_shared<Series>(std::move(data), preprocessing());
  }

  std::shared_ptr<ForecastWindows> windows(const std::shared_ptr<Series>& series,
                                           std::span<const RowRange> rows, const std::string& name) const {
    auto origins = ForecastWindows::origins_in(*series, rows);
    if (origins.empty()) {
      throw DataError(concat(name, " has too few values for --horizon ", shape_.horizon,
                             "; give more rows, or change --horizon or --split"));
    }
    return std::make_shared<ForecastWindows>(series, std::move(origins));
  }

  std::vector<ForecastWindows::Origin> ends_of(const SequenceData& data, const std::string& file) const {
    std::vector<ForecastWindows::Origin> ends;
    std::size_t short_ones = 0, unfinished = 0;
    for (std::uint32_t sequence = 0; sequence < data.sequences(); ++sequence) {
      const auto is_blank = [&](std::size_t row) {
        const auto values = std::span(data.targets.values).subspan(row * targets_.width(), targets_.width());
        return std::all_of(values.begin(), values.end(), [](float value) { return std::isnan(value); });
      };
      // Rows with a date and no target yet are what the user wants forecast.
      std::uint32_t end = data.starts[sequence + 1];
      while (end > data.starts[sequence] && is_blank(end - 1)) --end;
      if (end == data.starts[sequence])
        throw DataError(concat(file, ": series ", sequence + 1, " has no past values to forecast from"));
      short_ones += end - data.starts[sequence] < static_cast<std::size_t>(shape_.window);
      unfinished += end < data.starts[sequence + 1];
      ends.push_back({sequence, end});
    }
    if (short_ones > 0) {
      warn({concat(file, ": ", short_ones, " series have fewer rows than the model's window of ",
                   shape_.window, ", so their first row is repeated")});
    }
    if (unfinished > 0)
      warn({file +
            ": the last rows have no target values, so the forecast starts after the last row that has"});
    return ends;
  }

  /// Shows each step's and target's forecast, and the last value before it, both standardised.
  void for_each_forecast(const ForecastWindows& all, const Output& output, const auto& visit) const {
    const std::span<const float> values = output[0];
    for (std::size_t target = 0; target < targets_.width(); ++target) {
      const auto [level, spread] = all.frame(output.example, target);
      for (int step = 0; step < shape_.horizon; ++step)
        visit(step, target, level + double{spread} * values[step * targets_.width() + target], level);
    }
  }

  /// Lays the last series' last forecasts end to end, for the first few targets.
  void plot(Figures& figures, const ForecastWindows& all, std::size_t example, int step, std::size_t target,
            double guess, double last) const {
    const auto [sequence, row] = all.origin(example);
    const auto end = all.origin(all.size() - 1);
    const std::size_t before_end = end.row - row;
    if (target >= 4 || step >= 500 || sequence != end.sequence || before_end % shape_.horizon != 0 ||
        before_end > 300)
      return;
    if (figures.plots.size() == target) {
      figures.plots.push_back({.title = concat(targets_.names[target], ", forecast anew every ",
                                               shape_.horizon, shape_.horizon == 1 ? " step" : " steps"),
                               .x_title = all.series().data.timeline.times.empty() ? "row" : "time",
                               .lines = {{"actual"}, {"forecast"}, {"last value"}}});
    }
    const SequenceData& data = all.series().data;
    Plot& plot = figures.plots[target];
    plot.x.push_back(row + step - data.starts[sequence] + 1);
    if (!data.timeline.times.empty())
      plot.x_labels.push_back(data.timeline.to_string(data.timeline.times[row + step]));
    const double values[] = {data.targets.at(row + step, target), guess, last};
    for (int line = 0; line < 3; ++line)
      plot.lines[line].y.push_back(targets_.original(target, values[line]));
  }

  detail::Windows shape_;
  Scaler targets_;
};

}  // namespace

std::unique_ptr<Task> make_forecast_task(Context context, Settings settings) {
  return std::make_unique<ForecastTask>(std::move(context), std::move(settings));
}

}  // namespace trainer::internal
