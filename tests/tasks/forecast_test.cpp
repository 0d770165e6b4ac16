#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include <trainer/detail/concat.hpp>

#include "common/splits.hpp"
#include "forecast/forecast_windows.hpp"
#include "forecast/seasons.hpp"
#include "forecast/shape.hpp"
#include "trained.hpp"

using namespace trainer;
using detail::concat;
using test::Rows;
using test::Trained;

namespace {

/// Day 0 is the first of 2023, and there are 365.
std::string date(int day) {
  int month = 1;
  for (const int length : {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30}) {
    if (day < length) break;
    day -= length;
    ++month;
  }
  return concat("2023-", month < 10 ? "0" : "", month, day < 9 ? "-0" : "-", day + 1);
}

double week(int day) { return 10 + 3 * std::sin(day * 2 * std::numbers::pi / 7); }
double noisy_week(int day) { return week(day) + 0.1 * Random(day).normal(); }

std::string days(int first, int end, const std::string& id = "", double scale = 1) {
  std::string rows;
  for (int day = first; day < end; ++day) rows += concat(id, date(day), ',', scale * noisy_week(day), '\n');
  return rows;
}

}  // namespace

TEST_CASE("each series is scaled, split and scored by itself") {
  const std::string table = "id,date,y\n" + days(0, 120, "big,", 1e6) + days(150, 270, "small,");
  const Trained run(table, {.horizon = 7}, {.epochs = 5});
  const Rows rows = run.predict(table);
  for (int step = 0; step < 7; ++step) {
    CHECK(rows.at(8 + step).at(1) == date(270 + step));
    CHECK(std::abs(std::stod(rows[8 + step].at(2)) - week(270 + step)) < 0.5);
  }
  const auto& by_series = run.result.breakdowns.at(0).rows;
  REQUIRE(by_series.size() == 2);
  CHECK(std::abs(run.result.test["mase"] - (by_series[0].second["mase"] + by_series[1].second["mase"]) / 2) <
        1e-9);
  CHECK(run.result.breakdowns.at(1).rows.size() == 7);
  CHECK(run.result.run.baseline == "seasonal_naive_mase");
  CHECK(run.model().info().baseline == "seasonal_naive_mase");
  const std::string report = test::read_file(run.job.out / "report.html");
  for (const std::string& shown : {std::string("small: y"), "to " + date(269), std::string("kept: epoch")})
    CHECK(report.find(shown) != std::string::npos);
}

TEST_CASE("a later file takes its history from the data, and is scored as M4 is") {
  Trained run("date,y\n" + days(0, 140), {.horizon = 7}, {.epochs = 2});
  run.job.test = run.write("next.csv", "date,y\n" + days(140, 147));
  run.job.backtest = true;
  const Metrics test = run.run().test;
  double scale = 0, error = 0;
  for (int day = 7; day < 147; ++day)
    (day < 140 ? scale : error) += std::abs(noisy_week(day) - noisy_week(day - 7));
  CHECK(std::abs(test["seasonal_naive_mase"] - error / 7 / (scale / 133)) < 1e-2);
  CHECK(test["rmse"] < 0.4);
  CHECK(run.model().evaluate(run.job.test)["mase"] == test["mase"]);
  CHECK(test::read_file(run.job.out / "backtest.csv")
            .starts_with(concat("date,cutoff,y,y_actual\n", date(140), ',', date(139))));

  // After a gap there is no history, and without the training file it has to be named.
  CHECK_ERROR(run.model().evaluate(run.write("far.csv", "date,y\n" + days(200, 214))), DataError,
              "--history");
  std::filesystem::rename(run.job.data, run.path() / "moved.csv");
  CHECK_ERROR(run.model().evaluate(run.job.test), DataError, "--history");
  CHECK(run.model().evaluate(run.job.test, {.history = run.path() / "moved.csv"})["mase"] == test["mase"]);
}

TEST_CASE("a refit trains on all the data, and resumes") {
  Trained run("date,y\n" + days(0, 100), {.window = 20, .horizon = 3}, {.epochs = 3});
  run.job.valid = run.write("valid.csv", "date,y\n" + days(100, 120));
  run.job.refit = true;
  run.run();
  CHECK(run.log.find("refit: 120 rows") != std::string::npos);
  const std::string unbroken = test::read_file(run.job.out / "model.safetensors");
  const Trained whole("date,y\n" + days(0, 120), {.window = 20, .horizon = 3, .split = {1, 0, 0}},
                      {.epochs = run.result.fit.best_epoch});
  CHECK(run.predict("date,y\n" + days(0, 60)) == whole.predict("date,y\n" + days(0, 60)));

  run.job.out = run.path() / "broken";
  std::atomic<bool> cancel = false;
  int epochs = 0;
  CHECK(train(test::one_thread, run.job,
              {.on_epoch = [&](const FitStatus&) { cancel = ++epochs > 3; }, .cancel = &cancel})
            .fit.cancelled);
  run.job.resume = true;
  train(test::one_thread, run.job);
  CHECK((test::read_file(run.job.out / "model.safetensors") == unbroken));
}

TEST_CASE("inputs known in advance move the forecast, from a file and from memory") {
  Random random(1);
  std::string table = "y,promo\n", ahead = ",0\n,1\n,0\n";
  std::vector<double> rows;
  for (int day = 0; day < 400; ++day) {
    const double promo = random.uniform() < 0.3 ? 1 : 0;
    rows.insert(rows.end(), {100 + 80 * promo + static_cast<double>(random.below(3)), promo});
    table += concat(rows[rows.size() - 2], ',', promo, '\n');
  }
  const Trained run(table,
                    {.task = "forecast", .target = {"y"}, .window = 16, .horizon = 3, .future = {"promo"}},
                    {.epochs = 30});
  const Rows written = run.predict(table + ahead);
  rows.insert(rows.end(), {NAN, 0, NAN, 1, NAN, 0});
  const Prediction prediction = run.model().predict({.values = rows});
  for (int step = 0; step < 3; ++step) {
    CHECK(std::abs(prediction.values.at(step) - (step == 1 ? 181 : 101)) < 12);
    CHECK(std::stof(written.at(step + 1).at(1)) == prediction.values[step]);
  }
  CHECK_ERROR(run.predict(table), DataError, "known in advance");
  CHECK(Trained(table, run.job.reading, {.epochs = 1, .quantiles = {0.1, 0.9}}).result.valid["coverage"] >=
        0.8);
}

TEST_CASE("several other columns, of any sizes, serve series of any sizes") {
  Random random(3);
  std::string table = "id,y,lead,noise,far\n";
  for (const double scale : {1.0, 100.0}) {
    double lead = 0;
    for (int day = 0; day < 1500; ++day) {
      const double y = std::exchange(lead, random.normal());
      table +=
          concat('s', scale, ',', scale * y, ',', scale * lead, ',', random.normal(), ',', 1e4 + day, '\n');
    }
  }
  const Trained run(table, {.task = "forecast", .target = {"y"}, .time = {"none"}, .id = "id", .window = 16},
                    {.epochs = 8});
  for (const auto& [name, scores] : run.result.breakdowns.at(0).rows)
    CHECK(scores["mase"] < 0.25 * scores["naive_mase"]);
}

TEST_CASE("quantiles don't cross, and cover their share") {
  Random random(2);
  std::string table = "y\n";
  for (int t = 0; t < 1500; ++t) table += concat(50 + random.normal(), '\n');
  const Trained run(table, {.window = 16, .horizon = 2}, {.epochs = 6, .quantiles = {0.9, 0.1, 0.499}});
  CHECK(std::abs(run.result.test["coverage"] - 0.8) < 0.08);
  const Rows rows = run.predict(table);
  REQUIRE(rows[0] == std::vector<std::string>{"step", "y", "y_q0.1", "y_q0.499", "y_q0.5", "y_q0.9"});
  for (const auto& row : {rows.at(1), rows.at(2)}) {
    CHECK(row[1] == row[4]);
    for (int i = 2; i < 5; ++i) CHECK(std::stod(row[i]) <= std::stod(row[i + 1]));
  }
}

TEST_CASE("quantiles that training left too narrow are widened, in the saved model and in a refit") {
  // Steps of deviation 1 need a width of 2.6 after one step and 5.1 after four. One update learns next to
  // none.
  Random random(4);
  std::string table = "y\n";
  double level = 0;
  for (int t = 0; t < 2000; ++t) table += concat(level += random.normal(), '\n');
  Trained run(table, {.window = 8, .horizon = 4}, {.epochs = 1, .batch = 2000, .quantiles = {0.1, 0.9}});
  CHECK(run.result.valid["coverage"] >= 0.8);
  for (const auto& [step, scores] : run.result.breakdowns.at(0).rows)
    CHECK(std::abs(scores["coverage"] - 0.8) < 0.1);
  const auto saved_coverage = [&] { return run.model().evaluate(run.job.data)["coverage"]; };
  const double first = saved_coverage();
  CHECK(std::abs(first - 0.8) < 0.06);

  run.job.resume = true;  // which must not widen them again
  train(test::one_thread, run.job);
  CHECK(saved_coverage() == first);
  run.job.refit = true;
  run.run();
  CHECK(std::abs(saved_coverage() - 0.8) < 0.06);
  run.job.reading.split = {1, 0, 0};
  run.run();
  CHECK(run.log.find("not calibrated") != std::string::npos);
  CHECK(saved_coverage() < 0.5);
}

TEST_CASE(
    "a forecast heeds other quantiles than those of --from, names idle options, and spares a user's files") {
  Trained run("date,y\n" + days(0, 60), {.burn_in = 3}, {.epochs = 1, .quantiles = {0.1, 0.9}});
  CHECK(run.log.find("--burn-in has no effect") != std::string::npos);
  run.job.from = run.job.out;
  for (const double low : {0.1, 0.3}) {
    run.job.settings.quantiles = {0.9, low};
    run.run();
    CHECK((run.log.find("starts anew") != std::string::npos) == (low == 0.3));
  }

  TrainJob job{
      .data = run.write("backtest.csv", "date,y\n" + days(0, 60)), .out = run.path(), .backtest = true};
  CHECK_ERROR(train(test::one_thread, job), InvalidArgument, "backtest.csv");
  job.reading = {.task = "forecast", .per_step = true};
  CHECK_ERROR(train(test::one_thread, job), InvalidArgument, "--per-step");
}

TEST_CASE("constant, exactly repeating and far-off series are forecast exactly") {
  for (const int season : {1, 20}) {
    std::string table = "y\n";
    for (int t = 0; t < 400; ++t) table += concat(1'000'000'000 + t % season, '\n');
    const Trained run(table, {.task = "forecast", .horizon = 2}, {.epochs = 1});
    CHECK(run.result.test["mase"] == 0);
    CHECK(std::stod(run.predict(table).at(2).at(1)) == 1'000'000'000 + 1 % season);
    std::vector<double> rows(400);
    for (int t = 0; t < 400; ++t) rows[t] = 1'000'000'000 + t % season;
    CHECK(run.model().predict({.values = rows}).values.at(1) == 1'000'000'000 + 1 % season);
  }
}

TEST_CASE("a short series starts from exponential smoothing, fitted to each target") {
  // Noise about a level wants a slow rate, and a random walk the last value. Seasons average their noise
  // away.
  Random random(5);
  std::string levels = "noise,walk\n", seasons = "y\n";
  double walk = 0;
  for (int t = 0; t < 600; ++t) {
    const double noise = random.normal();
    levels += concat(noise, ',', walk += random.normal(), '\n');
    seasons += concat(5 * week(t) + noise, '\n');
  }
  const auto untrained = [](const std::string& table, const DataOptions& options) {
    Trained run(table, options, {.epochs = 1, .quantiles = {0.1, 0.9}});
    run.job.settings.rate = 1e-9;
    return run.run().train;
  };
  const Metrics noise = untrained(levels, {.target = {"noise"}, .ignore = {"walk"}, .horizon = 2});
  const Metrics walks = untrained(levels, {.target = {"walk"}, .ignore = {"noise"}, .horizon = 2});
  CHECK(noise["mse"] < 0.6 * noise["naive_mse"]);
  CHECK(walks["mse"] < 1.02 * walks["naive_mse"]);
  CHECK(std::abs(untrained(levels, {.horizon = 2})["mse"] - (noise["mse"] + walks["mse"]) / 2) < 1e-4);
  const Metrics seasonal = untrained(seasons, {.horizon = 10});
  CHECK(seasonal["mse"] < 0.8 * seasonal["seasonal_naive_mse"]);
}

TEST_CASE("a season is found where there is one") {
  for (const int season : {1, 4, 7, 12, 24, 50}) {
    for (std::uint64_t seed = 0; seed < 5; ++seed) {
      Random random(seed);
      std::vector<double> pattern(season);
      for (double& value : pattern) value = 3 * random.normal();
      SequenceData data{.starts = {0, 600}, .targets = {.columns = {{"y"}}}};
      double level = 0;
      for (int t = 0; t < 600; ++t)
        data.targets.values.push_back(
            static_cast<float>((level += 0.3 * random.normal()) + pattern[t % season]));
      const internal::RowRange all[] = {{0, 600}};
      CAPTURE(seed);
      CHECK(internal::find_season(data, all) == season);
    }
  }
}

TEST_CASE("a mapped file gives the batches that a loaded one does") {
  // Two series of 150 steps and 4 columns, with gaps at the start, across the series' border and over many
  // rows.
  const test::TemporaryFolder folder;
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 150, 4), }";
  header.resize(117, ' ');
  std::string bytes = concat(std::string("\x93NUMPY\1\0\x76\0", 10), header, '\n');
  Random random(7);
  for (int i = 0; i < 1200; ++i) {
    const int row = i / 4, column = i % 4;
    const bool gap = random.uniform() < 0.1 || (column == 1 && (row < 70 || (row > 145 && row < 155)));
    const float value = gap ? NAN : static_cast<float>(random.normal());
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  const SequenceData mapped =
      open_sequences(folder.write("series.npy", bytes), {.task = "forecast", .target = {"1", "2"}});
  REQUIRE(mapped.targets.mapped);
  SequenceData loaded = mapped;
  loaded.inputs.load();
  loaded.targets.load();

  const auto rows = internal::rows_of(loaded);
  internal::ForecastShape shape;
  static_cast<detail::Windows&>(shape) = {
      .window = 8, .horizon = 3, .period = 5, .scales_numbers = true, .future = {1}};
  const auto stated = shape.preprocessing({loaded, rows}, {loaded.targets, rows}, {}, false);
  const auto batch_of = [&](const SequenceData& data) {
    const auto series = std::make_shared<internal::Series>(data, stated, false);
    internal::ForecastWindows windows(series, internal::ForecastWindows::origins_in(*series, rows));
    windows.start({.batch_size = 1000, .training = true});
    // A gap takes the value before it, or at a series' start the first that there is.
    const internal::RowView history = series->tables.view(internal::Features::history, {0, 300});
    for (const int row : {0, 69, 150}) {
      int next = row;
      while (std::isnan(data.targets.at(next, 1))) ++next;
      CHECK(history[row][1] == data.targets.at(next, 1));
    }
    CHECK(history[149][1] == history[145][1]);
    return materialize(windows.batch(0));
  };
  const Batch lazy = batch_of(mapped), eager = batch_of(loaded);
  REQUIRE(eager.fields().size() == 4);
  for (const auto& [name, field] : eager.fields()) {
    CAPTURE(name);
    CHECK(
        std::ranges::equal(std::as_bytes(field.values.values()), std::as_bytes(lazy[name].values.values())));
  }
}

TEST_CASE("a forecast starts from the last season only if that is clearly better, and not just lately") {
  const auto prefers_season = [](const auto& amplitude_at) {
    Random random(8);
    Table targets{.columns = {{"y"}}};
    double level = 0;
    for (int t = 0; t < 8000; ++t) {
      level += random.normal();
      targets.values.push_back(
          static_cast<float>(level + amplitude_at(t) * std::sin(t * std::numbers::pi / 12)));
    }
    const internal::RowRange all[] = {{0, 8000}};
    return internal::season_beats_last_value(targets, all, 24, 24);
  };
  CHECK(prefers_season([](int) { return 10; }));
  CHECK_FALSE(prefers_season([](int) { return 4; }));
  CHECK_FALSE(prefers_season([](int t) { return t < 6500 ? 0 : 10; }));
}
