#include <algorithm>
#include <array>
#include <cmath>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/task_kind.hpp>

#include "common/settings.hpp"
#include "common/supervised_task.hpp"

namespace trainer::internal {
namespace {

/// Sums of standardised errors.
struct Errors {
  double standardised = 0, squared = 0, absolute = 0;

  void add(double error, double deviation) {
    standardised += error * error;
    squared += error * error * deviation * deviation;
    absolute += std::abs(error) * deviation;
  }
  void report(Metrics& metrics, const std::string& prefix, double count) const {
    metrics.set(prefix + "mse", standardised / count);
    metrics.set(prefix + "rmse", std::sqrt(squared / count));
    metrics.set(prefix + "mae", absolute / count);
  }
};

/// Numbers for each step of a sequence, or for the whole of it, from its inputs alone.
class RegressTask final : public SupervisedTask {
 public:
  using SupervisedTask::SupervisedTask;

  Parts prepare(const TrainJob& job) override {
    SequenceData data = read_file({job.data, job.reading}, name_of(TaskKind::regress), Labels::required);
    per_step = data.targets_per_step;
    const TimeSplit rows = split_rows(data, job);
    encode_training_file(data, rows[0], job.data);
    std::vector<RowRange> target_rows = rows[0];
    for (RowRange& range : target_rows) {
      const std::size_t sequence = sequence_of(data, range.first);
      if (!per_step) range = {sequence, sequence + (range.size() > 0)};
    }
    has_new_targets = targets_.differs_from(data.targets);
    if (has_new_targets) targets_ = Scaler(data.targets, target_rows);
    targets_.apply(data.targets, job.data);

    choose_steps(job.reading, rows[0]);
    use_defaults(with_convolutions({.model = per_step ? "lstm" : "bilstm",
                                    .hidden = 64,
                                    .epochs = chunk_epochs(rows[0]),
                                    .batch = 16,
                                    .rate = 5e-3,
                                    .schedule = "cosine"},
                                   rows[0]));

    Parts parts = chunked_parts(data, answers(data.targets), rows, job.data);
    parts.picks_epoch = picks_epoch(job, rows[1].size());
    auto& training = static_cast<Chunks&>(*parts.train.data);
    if (wants_noise(data.targets, rows[0])) training.jitter = training.level_jitter = 0.3;
    return with_files(std::move(parts), job);
  }

  Json state() const override {
    return marked(Json()
                      .set("per_step", per_step)
                      .set("window", window)
                      .set("burn_in", burn_in)
                      .set("targets", targets_.state())
                      .set("input", encoder.state()));
  }

  void restore(const Json& state) override {
    per_step = state["per_step"].as<bool>();
    window = state["window"].as<int>();
    burn_in = state["burn_in"].as<int>();
    targets_ = Scaler(state["targets"]);
    encoder = InputEncoder(state["input"]);
    check_steps();
  }

  Preprocessing preprocessing() const override {
    Preprocessing all = encoder.preprocessing({Features::numbers, Features::categories});
    all.targets = targets_;
    return all;
  }
  std::vector<std::string> outputs() const override { return targets_.names; }

  void build(Model& model) override { add_layers(model, input_width(), static_cast<int>(targets_.width())); }

  std::shared_ptr<Loss> loss() override { return regression_loss(settings()); }

  Goal goal() const override {
    const std::string metric = settings().loss == "mae" ? "mae" : "mse";
    return {metric, false, "naive_" + metric, "always giving the training mean"};
  }

  Part read(const Source& source) override {
    SequenceData data = read_encoded(source, Labels::required);
    if (per_step != data.targets_per_step) reshape_targets(data, source.name);
    targets_.apply(data.targets, source.name);
    return chunked_file(data, answers(data.targets), source.name);
  }

  void predict(const Model& model, const Source& source, Predictions& out) override {
    const auto answer = [&](std::span<float> output, std::span<double> values) {
      for (std::size_t i = 0; i < output.size(); ++i) values[i] = original(targets_, i, output[i]);
      return std::string_view();
    };
    predict_rows(model, read_encoded(source, Labels::optional), {.values = users_names(targets_.names)},
                 answer, out);
  }

 private:
  /// With many inputs, a model can tell the training sequences apart by their levels and details, and noise
  /// prevents that. It is added only where the target is slow, so that the model can average it away.
  bool wants_noise(const Table& targets, std::span<const RowRange> training) const {
    if (follows_first_release || !per_step || preprocessing().width(Features::numbers) < 8) return false;
    double squares = 0, count = 0;
    const std::size_t width = targets.width();
    for (const RowRange& rows : training) {
      for (std::size_t i = (rows.first + 1) * width; i < rows.end * width; ++i) {
        const double change = targets.values[i] - targets.values[i - width];
        if (std::isnan(change)) continue;
        squares += change * change;
        ++count;
      }
    }
    return std::sqrt(squares / count) < 0.05;
  }

  /// The reader can't tell constant targets of steps from those of sequences, but the model can.
  void reshape_targets(SequenceData& data, const std::string& file) const {
    const std::size_t width = data.targets.width();
    std::vector<float> values;
    if (per_step) {
      for (std::size_t row = 0; row < data.starts.back(); ++row) {
        const auto first = data.targets.values.begin() + sequence_of(data, row) * width;
        values.insert(values.end(), first, first + width);
      }
    } else if (data.sequences() == 1) {
      values.assign(data.targets.values.end() - width, data.targets.values.end());
    } else {
      throw DataError(
          file + " has targets that change within a sequence, but the model gives one for a whole sequence");
    }
    data.targets.values = std::move(values);
  }

  /// The targets are standardised.
  Answers answers(const Table& targets) const {
    const Tensor truths({static_cast<std::int64_t>(targets.rows()), std::ssize(targets.columns)},
                        targets.values);
    const auto any_in = [truths](RowRange rows) {
      return std::ranges::any_of(truths.slice(rows.first, rows.size()).values(),
                                 [](float value) { return !std::isnan(value); });
    };
    return {"target values", RowTable(truths), any_in,
            [=, this](Trainer& trainer, Chunks& all, Figures* figures) {
              return score(trainer, all, truths, figures);
            }};
  }

  Metrics score(Trainer& trainer, Chunks& all, const Tensor& truths, Figures* figures) const {
    Errors model, naive;
    double count = 0;
    std::vector<std::array<double, 3>> points;  // row, truth and guess of the first target
    const Look look = by_row(all, [&](std::size_t row, std::span<const float> guess) {
      const float* truth = truths.data() + row * guess.size();
      for (std::size_t i = 0; i < guess.size(); ++i) {
        if (std::isnan(truth[i])) continue;
        model.add(double{guess[i]} - truth[i], targets_.deviations[i]);
        naive.add(truth[i], targets_.deviations[i]);
        ++count;
      }
      if (figures != nullptr && points.size() < 20'000)
        points.push_back({static_cast<double>(row), truth[0], guess[0]});
    });
    Metrics metrics{{"loss", evaluate(trainer, all, look).mean_loss()}};
    model.report(metrics, "", count);
    naive.report(metrics, "naive_", count);
    if (figures != nullptr) figures->plots = {plot(std::move(points))};
    return metrics;
  }

  /// The first steps in their order, or sequences by their target.
  Plot plot(std::vector<std::array<double, 3>> points) const {
    constexpr std::size_t shown = 300;
    std::erase_if(points, [&](const auto& point) { return !per_step && std::isnan(point[1]); });
    if (!per_step) points.resize(std::min(points.size(), shown));
    std::ranges::sort(points,
                      [key = per_step ? 0 : 1](const auto& a, const auto& b) { return a[key] < b[key]; });
    Plot plot{.title = targets_.names[0],
              .x_title = per_step ? "step" : "sequences, by their target",
              .lines = {{"actual"}, {"predicted"}}};
    for (std::size_t i = 0; i < std::min(points.size(), shown); ++i) {
      plot.x.push_back(static_cast<double>(i + 1));
      for (int line = 0; line < 2; ++line)
        plot.lines[line].y.push_back(original(targets_, 0, points[i][line + 1]));
    }
    return plot;
  }

  Scaler targets_;
};

}  // namespace

const TaskType regress_task{
    .name = name_of(TaskKind::regress), .make = make_task<RegressTask>, .regresses = true};

}  // namespace trainer::internal
