#include <algorithm>
#include <cmath>
#include <sstream>

#include <trainer/detail/concat.hpp>
#include <trainer/tasks.hpp>

#include "classify/texts.hpp"
#include "common/sequence_task.hpp"
#include "support/contexts.hpp"

using namespace trainer;
using namespace trainer::internal;
using detail::concat;

namespace {

const ContextOptions one_thread{.device = "cpu", .threads = 1};

using Rows = std::vector<std::vector<std::string>>;

/// Trains a small model on a table.
struct Trained : test::TemporaryFolder {
  Trained(const std::string& table, DataOptions reading, Settings settings,
          const ContextOptions& machine = one_thread)
      : job{.data = write("data.csv", table),
            .out = path() / "run",
            .reading = std::move(reading),
            .settings = std::move(settings)} {
    job.settings.hidden = 12;
    job.settings.rate = 0.02;
    result = train(machine, job);
  }

  TrainedModel model() const { return {Context(one_thread), job.out}; }
  /// With the header.
  Rows predict(const std::string& table) const {
    std::stringstream out;
    model().predict(write("input.csv", table), [&](std::string_view part) { out << part; });
    Rows rows;
    for (std::string line; std::getline(out, line);) {
      std::stringstream cells(line);
      rows.emplace_back();
      for (std::string cell; std::getline(cells, cell, ',');) rows.back().push_back(cell);
    }
    return rows;
  }

  TrainJob job;
  TrainResult result;
};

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
  const Tensor rows =
      FeatureTables(encoder.preprocessing({Features::numbers}), data).rows(Features::numbers, all[0]);
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j <= i; ++j) {
      double sum = 0;
      for (int row = 0; row < 500; ++row) sum += rows.data()[row * 3 + i] * rows.data()[row * 3 + j];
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
