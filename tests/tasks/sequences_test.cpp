#include <algorithm>
#include <cmath>

#include <trainer/detail/concat.hpp>
#include <trainer/tasks.hpp>

#include "classify/texts.hpp"
#include "common/sequence_task.hpp"
#include "trained.hpp"

using namespace trainer;
using namespace trainer::internal;
using detail::concat;
using test::one_thread;
using test::Rows;
using test::Trained;

namespace {

/// Noisy sequences that rise or fall, of lengths from 4 to 9.
std::string slopes(int count) {
  Random random(1);
  std::string table = "id,x,noise,kind,label\n";
  for (int id = 0; id < count; ++id) {
    for (int t = 0; t < 4 + id % 6; ++t) {
      table += concat('s', id, ',', (id % 2 ? -t : t) + random.normal() / 4, ',', random.normal(),
                      t % 2 ? ",a," : ",b,", id % 2 ? "down\n" : "up\n");
    }
  }
  return table;
}

/// A nonlinear filter with memory, whose every seventh output is unknown.
std::string filtered(int steps) {
  Random random(2);
  std::string table = "x,y\n";
  double y = 0, last = 0;
  for (int t = 0; t < steps; ++t) {
    const double x = random.normal();
    y = 0.7 * y + std::tanh(2 * x) + 0.3 * x * last;
    last = x;
    table += concat(x, ',', t % 7 == 3 ? "" : concat(100 + 10 * y), '\n');
  }
  return table;
}

double sales_in(int month) { return 1000 + 20 * month + 150 * std::sin(month * 3.14159265 / 6); }

std::string sales(int months) {
  std::string table = "month,sales\n";
  for (int i = 0; i < months; ++i) table += concat(2000 + i / 12, '-', i % 12 + 1, ',', sales_in(i), '\n');
  return table;
}

void check_learning(const ContextOptions& machine) {
  CHECK(Trained(slopes(80), {.whiten = true}, {.epochs = 8}, machine).result.test["accuracy"] == 1);
  const Metrics forecast = Trained(sales(120), {.horizon = 3}, {.epochs = 40}, machine).result.test;
  CHECK(forecast["mse"] < forecast["naive_mse"] / 20);
  const Metrics filter = Trained(filtered(3000), {.window = 16}, {.epochs = 25}, machine).result.test;
  CHECK(filter["mse"] < 0.03);
  CHECK(filter["naive_mse"] > 0.8);
}

}  // namespace

TEST_CASE("classify, forecast and regress learn") { check_learning(one_thread); }

TEST_CASE("classify, forecast and regress learn on the GPU", "[gpu]") {
  if (test::gpu_context()) check_learning({.device = "cuda"});
}

TEST_CASE("a classifier takes reordered columns without labels, and keeps their order") {
  const Trained run(slopes(80), {}, {.epochs = 8});
  const Rows rows = run.predict(
      "KIND;extra;Noise;x;id\nb;7;0,5;0;z\nb;8;0,5;0;y\nc;1;0;-1;z\na;2;0;1;y\nb;3;;-2;z\nb;4;0;2;y\na;5;0;-"
      "3;z\na;6;0;3;y\n");
  REQUIRE(rows.size() == 3);
  CHECK(rows[1][0] + rows[1][1] + rows[2][0] + rows[2][1] == "zdownyup");
  CHECK_ERROR(run.predict("id,x,kind\n1,2,a\n1,3,a\n"), DataError, "no column \"noise\"");
}

TEST_CASE("rows that are whole sequences are classified with or without their label") {
  std::string table;
  for (int i = 0; i < 40; ++i)
    table += concat(i % 2 ? "1,0,1,2,3,4,5,6," : "2,7,6,5,4,3,2,1,", i / 10.0, '\n');
  const Trained run(table, {}, {.epochs = 8});
  const Rows labelled = run.predict("2,0,1,2,3,4,5,6,0.5\n1,7,6,5,4,3,2,1,0.5\n");
  CHECK(labelled.at(1).at(1) + labelled.at(2).at(1) == "12");
  CHECK(run.predict("0,1,2,3,4,5,6,0.5\n7,6,5,4,3,2,1,0.5\n") == labelled);
}

TEST_CASE("texts are classified, with unseen words too") {
  std::string table;
  for (int i = 0; i < 90; ++i)
    table += concat(i % 3 ? "ham\tsee you at home " : "spam\tWIN a prize now ", i, '\n');
  const Trained run(table, {}, {.embedding = 8, .class_weights = {"balanced"}, .epochs = 8});
  CHECK(run.result.test["accuracy"] == 1);
  CHECK(std::abs(run.result.test["naive_accuracy"] - 2.0 / 3) < 1e-9);
  const Rows rows = run.predict("win a big PRIZE\nsee you at school\n");
  CHECK(rows.at(1).at(1) + rows.at(2).at(1) == "spamham");
  CHECK(tokenise("Don’t CALL 0800, Ærø 2你好") ==
        std::vector<std::string>{"don", "'", "t", "call", "0000", ",", "ærø", "2", "你", "好"});
}

TEST_CASE("a forecast goes on from the last row, in its units and dates") {
  const Trained run(sales(120), {.horizon = 3}, {.epochs = 40});
  const Rows rows = run.predict(sales(131));
  REQUIRE(rows.size() == 4);
  CHECK(rows[0] == std::vector<std::string>{"month", "sales"});
  CHECK(rows[1][0] + " " + rows[3][0] == "2010-12 2011-02");
  for (int step = 0; step < 3; ++step)
    CHECK(std::abs(std::stod(rows[step + 1][1]) - sales_in(131 + step)) < 30);
  CHECK(run.predict(sales(131) + "2010-12,\n") == rows);

  // The test part must reach neither the scalers nor the weights.
  std::string changed = sales(120);
  changed.insert(changed.rfind(',') + 1, "9");
  const Trained other(changed, {.horizon = 3}, {.epochs = 40});
  CHECK(other.predict(sales(131)) == rows);
  CHECK(other.result.test["mse"] > run.result.test["mse"]);
  CHECK_ERROR(Trained(sales(30), {.window = 40}, {}), DataError, "lower --window");
}

TEST_CASE("a regression's chunks join up, and its state starts anew with each sequence") {
  const Trained run(filtered(600), {.id = "none", .window = 4, .burn_in = 5}, {.epochs = 3, .batch = 2});
  Rows whole = run.predict(filtered(40));
  REQUIRE(whole.size() == 41);

  // The metric is that of the predictions, without the first five steps and the unknown targets.
  const Table truth = read_sequences(run.write("truth.csv", filtered(40))).targets;
  double sum = 0, count = 0;
  for (std::size_t t = 5; t < 40; ++t) {
    if (std::isnan(truth.at(t, 0))) continue;
    sum += std::abs(std::stod(whole[t + 1][1]) - truth.at(t, 0));
    ++count;
  }
  CHECK(std::abs(run.model().evaluate(run.path() / "truth.csv")["mae"] - sum / count) < 1e-3);

  std::string mingled = "id,x\n";
  for (int t = 0; t < 10; ++t) mingled += concat("a,", t == 3 ? 3 : 0, "\nb,0\nc,", t == 3 ? 3 : 0, '\n');
  std::string out;
  run.model().predict(
      run.write("mingled.csv", mingled), [&](std::string_view part) { out += part; }, {.id = "id"},
      PredictionFormat::json);
  const Json json = Json::parse(out);
  const auto y = [&](int t, int sequence) {
    return json["predictions"].items().at(t * 3 + sequence)["y"].as<double>();
  };
  for (int t = 0; t < 10; ++t) CHECK(std::abs(y(t, 0) - y(t, 2)) < 1e-3);
  CHECK(std::abs(y(4, 0) - y(4, 1)) > 1);
}

TEST_CASE("a regression gives one number for a whole sequence, or reads both ways") {
  Random random(3);
  std::string table = "id,x,y\n";
  for (int id = 0; id < 100; ++id) {
    const double level = random.normal();
    for (int t = 0; t < 3 + id % 3; ++t)
      table += concat(id, ',', level + random.normal() / 20, ',', 5 * level, '\n');
  }
  const Trained each(table, {}, {.epochs = 10});
  CHECK(each.result.test["mse"] < 0.05);
  CHECK(each.predict("x\n1\n1\n1\n").size() == 2);

  table = "x,y\n";
  for (double next = 0; table.size() < 30000;) {
    const double x = std::exchange(next, random.normal());
    table += concat(x, ',', next, '\n');
  }
  CHECK(Trained(table, {.window = 16, .burn_in = 2}, {.model = "bilstm", .epochs = 15}).result.test["mse"] <
        0.05);
}

TEST_CASE("each step of a stream gets a class, from a file, from memory and step by step") {
  Random random(5);
  std::string table = "x,shoe,label\n";
  std::vector<double> rows;
  for (int t = 0; t < 600; ++t) {
    const bool walks = t / 15 % 2 == 1;
    rows.insert(rows.end(),
                {static_cast<double>(random.below(8) + (walks ? 120 : 100)), static_cast<double>(t % 2)});
    table += concat(rows[2 * t], t % 2 ? ",boot," : ",clog,", walks ? "walk\n" : "rest\n");
  }
  const Trained run(table, {.task = "classify", .window = 16, .per_step = true}, {.epochs = 10, .batch = 4});
  CHECK(run.result.test["accuracy"] > 0.95);
  CHECK(run.result.breakdowns.at(0).rows.at(1).second["recall"] > 0.9);

  const TrainedModel model = run.model();
  REQUIRE(model.inputs().at(1).categories == std::vector<std::string>{"clog", "boot"});
  const Rows written = run.predict(table);
  const Prediction whole = model.predict({.values = rows});
  std::vector<double> streamed(rows.size());
  TrainedStream stream(model);
  stream.run(std::span(rows).first(10), std::span(streamed).first(10));
  CHECK_ERROR(stream.run(std::vector<double>{100, 2}, std::span(streamed).first(2)), InvalidArgument,
              "categories");
  stream.run(std::span(rows).subspan(10), std::span(streamed).subspan(10));
  for (std::size_t t = 0; t < 600; t += 7) {
    CHECK(whole.labels.at(t) == written.at(t + 1).at(1));
    CHECK(std::abs(whole.values[2 * t] - streamed[2 * t]) < 1e-4);
  }
}

TEST_CASE("long sequences go through convolutions, and a handful of them picks no epoch") {
  Random random(6);
  std::string table;
  for (int i = 0; i < 30; ++i) {
    const double phase = 6 * random.uniform();
    table += concat(i % 2 + 1);
    for (int t = 0; t < 100; ++t) table += concat(',', std::sin(phase + t / (i % 2 ? 3.0 : 9.0)));
    table += '\n';
  }
  const Trained run(table, {}, {.epochs = 12});
  CHECK(run.result.run.settings.convolutions == 1);
  CHECK(run.result.fit.best_epoch == 12);
  CHECK(run.model().evaluate(run.job.data)["accuracy"] == 1);
  CHECK_ERROR(TrainedStream(run.model()), InvalidArgument, "");
}

TEST_CASE("only training distorts a sequence, and within its own rows") {
  SequenceData data{.starts = {0, 100, 101, 160}, .inputs = {.columns = {{"x"}}}};
  for (int row = 0; row < 160; ++row) data.inputs.values.push_back(row < 100 ? 1000 + 10 * row : -1000);
  const Preprocessing stated{
      .columns = {{"x"}, {0}, {1}}, .categories = {0}, .fields = {{"input", {Features::numbers}}}};
  WholeSequences all({stated, data});
  for (const RowRange rows : rows_of(data)) all.add(rows);
  all.distorts = true;
  const std::size_t examples[] = {0, 1, 2};
  CHECK(materialize(all.gather(examples, nullptr))["input"].values.data()[3 * 50] == 1500);
  std::vector<float> middles;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Random noise(seed);
    const Tensor values = materialize(all.gather(examples, &noise))["input"].values;
    const auto at = [&](int step, int sequence) { return values.data()[3 * step + sequence]; };
    for (int step = 1; step < 100; ++step) {
      REQUIRE(at(step, 0) >= at(step - 1, 0));
      REQUIRE(at(step, 2) == (step < 59 ? at(0, 2) : 0));
    }
    CHECK((at(0, 0) > 0 && at(0, 1) < 0 && at(0, 2) < 0));
    middles.push_back(at(50, 0) / at(0, 0));
  }
  CHECK(std::ranges::max(middles) - std::ranges::min(middles) > 0.1);
}

TEST_CASE("predictions keep the user's ids and names, beside ours") {
  std::string table = "label,x,kind\n";
  for (int i = 0; i < 60; ++i)
    table += concat("s", i / 3, ',', i / 3 % 2 + i % 3 * 0.1, i / 3 % 2 ? ",hot\n" : ",cold\n");
  const Trained run(table, {.task = "classify", .target = {"kind"}, .id = "label"}, {.epochs = 8});
  TrainedModel model = run.model();
  model.set_all_probabilities(true);
  std::string out;
  model.predict(run.job.data, [&](std::string_view part) { out += part; }, {}, PredictionFormat::json);
  const Json row = Json::parse(out)["predictions"].items().at(1);
  CHECK(row["label"].as<std::string>() == "s1");
  CHECK(row["label_"].as<std::string>() == "hot");
  CHECK(std::abs(row["probability_cold"].as<double>() + row["probability"].as<double>() - 1) < 1e-6);
}

TEST_CASE(
    "a regression keeps the digits of columns far from zero, from a file, from memory and step by step") {
  std::string table = "x,y\n";
  std::vector<double> rows;
  for (int t = 0; t < 600; ++t) {
    rows.push_back(2'000'000'000 + t * 7 % 20);
    table += concat(2'000'000'000 + t * 7 % 20, ',', 1'000'000'000 + t * 7 % 20, '\n');
  }
  const Trained run(table, {.task = "regress", .time = {"none"}, .window = 8}, {.epochs = 15});
  CHECK(run.result.test["naive_rmse"] > 5);
  const double written = std::stod(run.predict(table).at(102).at(1));
  CHECK(std::abs(written - 1'000'000'007) < 2);
  CHECK(std::abs(run.model().predict({.values = rows}).values.at(101) - written) < 1e-3);
  std::vector<double> streamed(rows.size());
  TrainedStream(run.model()).run(rows, streamed);
  CHECK(std::abs(streamed[101] - written) < 1e-3);
}

TEST_CASE("a split is stratified and keeps equal sequences together") {
  SequenceData data{.labels = Vocabulary({"common", "rare", "single"})};
  for (int i = 0; i < 201; ++i) {
    data.starts.push_back((data.text += concat(i / 2)).size());
    data.label_ids.push_back(i == 200 ? 2 : i >= 160);
  }
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const auto parts = split_sequences(data, {}, seed);
    CHECK(parts[0].size() + parts[1].size() + parts[2].size() == 201);
    CHECK(parts[0].back() == 200);
    for (const auto& part : {parts[1], parts[2]}) {
      CHECK(std::count_if(part.begin(), part.end(), [](std::size_t i) { return i >= 160; }) == 4);
      for (std::size_t i = 0; i < part.size(); i += 2) REQUIRE(part[i] + 1 == part.at(i + 1));
    }
    CHECK(parts[1] != split_sequences(data, {}, seed + 1)[1]);
  }
}

TEST_CASE("whitened inputs are uncorrelated, also after the encoder was stored") {
  SequenceData data{
      .options = {.whiten = true}, .starts = {0, 500}, .inputs = {.columns = {{"a"}, {"b"}, {"same"}}}};
  Random random(4);
  for (int row = 0; row < 500; ++row) {
    const auto a = static_cast<float>(random.normal());
    data.inputs.values.insert(data.inputs.values.end(),
                              {a, 100 + 5 * a + static_cast<float>(random.normal()), a});
  }
  const RowRange all[] = {{0, 500}};
  const InputEncoder encoder(Json::parse(InputEncoder(data, all).state().dump()));
  const FeatureTables tables(encoder.preprocessing({Features::numbers}), data);
  const RowView rows = tables.view(Features::numbers, all[0]);
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j <= i; ++j) {
      double sum = 0;
      for (int row = 0; row < 500; ++row) sum += rows[row][i] * rows[row][j];
      CHECK(std::abs(sum / 500 - (i == j && i < 2)) < 1e-4);
    }
  }
}

TEST_CASE("classify, forecast and regress resume to the same model file") {
  for (const std::string& table : {slopes(60), sales(120), filtered(1500)}) {
    const Trained unbroken(table, {.window = 8}, {.dropout = 0.2, .epochs = 4, .batch = 8});
    TrainJob job = unbroken.job;
    job.out = unbroken.path() / "broken";
    std::atomic<bool> cancel = false;
    REQUIRE(train(one_thread, job, {.on_epoch = [&](const FitStatus&) { cancel = true; }, .cancel = &cancel})
                .fit.cancelled);
    job.resume = true;
    train(one_thread, job);
    CHECK((test::read_file(unbroken.path() / "broken/model.safetensors") ==
           test::read_file(unbroken.path() / "run/model.safetensors")));
  }
}
