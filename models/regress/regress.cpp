#include <algorithm>
#include <cmath>
#include <numeric>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "common/errors.hpp"
#include "common/sequence_task.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

constexpr int max_steps = 65'536;

/// A file's standardised targets, which its parts share.
struct Truths {
  explicit Truths(const Table& targets)
      : values({static_cast<std::int64_t>(targets.rows()), std::ssize(targets.columns)}, targets.values),
        table(values) {}

  Tensor values;
  RowTable table;
};

/// Numbers for each step of a sequence, or for the whole of it, from its inputs alone.
class RegressTask final : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  Parts prepare(const TrainJob& job) override {
    SequenceData data = read_file(job.data, job.reading, "regress", Labels::required);
    per_step_ = data.targets_per_step;
    std::array<std::vector<RowRange>, 3> parts;
    if (per_step_ && data.sequences() < 10) {
      parts = split_by_time(data, job);
    } else {
      const auto sequences = split_sequences(data, job, settings().seed);
      for (int part = 0; part < 3; ++part) parts[part] = rows_of(data, sequences[part]);
    }
    encode_training_file(data, parts[0], job.data);
    std::vector<RowRange> target_rows = parts[0];
    for (RowRange& rows : target_rows) rows = per_step_ ? rows : target_row_of(data, rows);
    if (!restored() || targets_.width() != data.targets.width()) targets_ = Scaler(data.targets, target_rows);
    targets_.apply(data.targets, job.data);

    std::size_t rows = 0;
    for (const RowRange& range : parts[0]) rows += range.size();
    choose_steps(job.reading, rows / parts[0].size());
    const std::size_t examples = per_step_ ? std::max(rows / window_, parts[0].size()) : parts[0].size();
    use_defaults({.model = per_step_ ? "lstm" : "bilstm",
                  .hidden = 64,
                  .epochs = epochs_for(2000, examples, 16, 10, 400),
                  .batch = 16,
                  .rate = 5e-3,
                  .schedule = "cosine"});

    // Training cuts long sequences, so that every place in the batch has work.
    const std::size_t stretch =
        std::max<std::size_t>(window_, (rows + settings().batch - 1) / settings().batch);
    const FeatureTables tables(preprocessing(), data);
    const Truths truths(data.targets);
    const auto cut = [&](int index, std::size_t length) {
      return part(data, tables, truths, parts[index], length);
    };
    const Part train = cut(0, stretch);
    if (!train.data)
      throw DataError(concat("the training part of ", job.data, " has no target values after the first ",
                             burn_in_, " steps; check --target and --burn-in"));
    return with_files({train, cut(1, whole), cut(2, whole)}, job);
  }

  Json state() const override {
    return Json()
        .set("per_step", per_step_)
        .set("window", window_)
        .set("burn_in", burn_in_)
        .set("targets", targets_.state())
        .set("input", encoder.state());
  }

  void restore(const Json& state) override {
    per_step_ = state["per_step"].as<bool>();
    window_ = state["window"].as<int>();
    burn_in_ = state["burn_in"].as<int>();
    targets_ = Scaler(state["targets"]);
    encoder = InputEncoder(state["input"]);
    check_steps();
  }

  Preprocessing preprocessing() const override {
    Preprocessing all = encoder.preprocessing({Features::numbers, Features::categories});
    all.targets = targets_;
    return all;
  }

  void build(Model& model) override {
    const int width = add_recurrent(model, input_width(), carries_state() ? settings().batch : 0).output();
    if (!per_step_) model.add<MeanPool>();
    add_head(model, width, static_cast<int>(targets_.width()));
  }

  std::shared_ptr<Loss> loss() override { return std::make_shared<MeanSquaredError>(); }

  Goal goal() const override { return {"mse", false, "naive_mse", "always giving the training mean"}; }

  Part read(const std::string& file, const DataOptions& options) override {
    SequenceData data = read_encoded(file, options, Labels::required);
    if (per_step_ != data.targets_per_step) reshape_targets(data, file);
    targets_.apply(data.targets, file);
    Part all =
        part(data, {preprocessing(), data}, Truths(data.targets), rows_of(data, all_sequences(data)), whole);
    if (!all.data)
      throw DataError(concat(file, " has no target values after the first ", burn_in_,
                             " steps, which only warm the model up"));
    return all;
  }

  Metrics score(Trainer& trainer, Chunks& all, const Tensor& truths, Figures* figures) const {
    Errors errors;
    std::vector<std::array<double, 3>> points;  // row, truth and guess of the first target
    const Totals totals =
        evaluate(trainer, all, by_row(all, [&](std::size_t row, std::span<const float> guess) {
                   const float* truth = truths.data() + row * guess.size();
                   for (std::size_t i = 0; i < guess.size(); ++i)
                     errors.add(truth[i], guess[i], 0, targets_.deviations[i]);
                   if (figures != nullptr && points.size() < 20'000)
                     points.push_back({static_cast<double>(row), truth[0], guess[0]});
                 }));
    if (figures != nullptr) figures->plots = {plot(std::move(points))};
    return errors.metrics(totals.mean_loss());
  }

  void predict(const Model& model, const std::string& file, const DataOptions& options,
               Predictions& out) override {
    SequenceData data = read_encoded(file, options, Labels::optional);
    const std::size_t width = targets_.width(), count = per_step_ ? data.starts.back() : data.sequences();
    std::vector<float> guesses(count * width, NAN);
    Chunks all({preprocessing(), data}, {}, per_step_,
               cut(data, rows_of(data, all_sequences(data)), whole, 0), chunk_steps());
    infer(model, all, by_row(all, [&](std::size_t row, std::span<const float> guess) {
            for (std::size_t i = 0; i < width; ++i) guesses[row * width + i] = targets_.original(i, guess[i]);
          }));

    const bool named = !per_step_ || data.sequences() > 1, timed = per_step_ && !data.timeline.times.empty();
    std::vector<std::string> header;
    if (named) header.push_back(data.ids.empty() ? "sequence" : data.options.id);
    if (per_step_)
      header.push_back(!timed ? "step" : data.options.time.size() == 1 ? data.options.time[0] : "time");
    header.insert(header.end(), targets_.names.begin(), targets_.names.end());
    out.start(header);
    std::vector<std::uint32_t> in_file_order(count);
    for (std::uint32_t row = 0; row < count; ++row)
      in_file_order[per_step_ && !data.file_rows.empty() ? data.file_rows[row] : row] = row;
    for (const std::uint32_t row : in_file_order) {
      const std::size_t sequence = per_step_ ? sequence_of(data, row) : row;
      std::vector<Json> cells;
      if (named) cells.push_back(name_of(data, sequence));
      if (per_step_)
        cells.push_back(timed ? time_cell(data.timeline, data.timeline.times[row])
                              : Json(row - data.starts[sequence] + 1));
      cells.insert(cells.end(), guesses.begin() + row * width, guesses.begin() + (row + 1) * width);
      out.row(cells);
    }
  }

 private:
  static constexpr std::size_t whole = std::numeric_limits<int>::max() / 2;

  bool carries_state() const { return per_step_ && !bidirectional(); }
  std::optional<int> chunk_steps() const { return carries_state() ? std::optional(window_) : std::nullopt; }

  static std::size_t sequence_of(const SequenceData& data, std::size_t row) {
    return std::upper_bound(data.starts.begin(), data.starts.end() - 1, row) - data.starts.begin() - 1;
  }
  static RowRange target_row_of(const SequenceData& data, RowRange rows) {
    const std::size_t sequence = sequence_of(data, rows.first);
    return {sequence, sequence + (rows.size() > 0)};
  }

  void choose_steps(const DataOptions& options, std::size_t usual_length) {
    if (options.window != 0) window_ = options.window;
    if (window_ == 0) window_ = bidirectional() ? 256 : 64;
    if (!restored())
      burn_in_ = usual_length > 200 ? static_cast<int>(std::min<std::size_t>(usual_length / 20, 50)) : 0;
    burn_in_ = per_step_ ? options.burn_in.value_or(burn_in_) : 0;
    check_steps();
  }

  void check_steps() const {
    if (window_ < 1 || window_ > max_steps)
      throw InvalidArgument(concat("--window must be from 1 to ", max_steps, ", not ", window_));
    if (burn_in_ < 0 || burn_in_ > max_steps)
      throw InvalidArgument(concat("--burn-in must be from 0 to ", max_steps, ", not ", burn_in_));
  }

  /// The reader can't tell constant targets of steps from those of sequences, but the model can.
  void reshape_targets(SequenceData& data, const std::string& file) const {
    const std::size_t width = data.targets.width();
    std::vector<float> values;
    if (per_step_) {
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

  /// Cuts rows into stretches of at most `length`. Each also reads the rows around it that warm the model up;
  /// at a sequence's start there are none, so its first `unscored` rows do that.
  std::vector<Stretch> cut(const SequenceData& data, std::span<const RowRange> part, std::size_t length,
                           std::size_t unscored) const {
    std::vector<Stretch> stretches;
    const std::size_t margin = burn_in_;
    if (bidirectional()) length = window_;
    for (const RowRange& rows : part) {
      if (rows.size() == 0) continue;
      if (!per_step_) stretches.push_back({rows, target_row_of(data, rows)});
      const std::size_t start = data.starts[sequence_of(data, rows.first)];
      for (std::size_t first = std::max(rows.first, start + unscored); per_step_ && first < rows.end;
           first += length) {
        const std::size_t end = std::min(first + length, rows.end);
        stretches.push_back({{first - std::min(margin, first - start),
                              bidirectional() ? std::min(end + margin, rows.end) : end},
                             {first, end}});
      }
    }
    return stretches;
  }

  /// No part if there is nothing to score.
  Part part(const SequenceData& data, const FeatureTables& tables, const Truths& truths,
            std::span<const RowRange> rows, std::size_t length) const {
    std::vector<Stretch> stretches = cut(data, rows, length, burn_in_);
    const auto has_targets = [&](const Stretch& stretch) {
      return std::ranges::any_of(truths.values.slice(stretch.scored.first, stretch.scored.size()).values(),
                                 [](float value) { return !std::isnan(value); });
    };
    if (std::ranges::none_of(stretches, has_targets)) return {};
    const auto all =
        std::make_shared<Chunks>(tables, truths.table, per_step_, std::move(stretches), chunk_steps());
    return {all, [=, this](Trainer& trainer, Figures* figures) {
              return score(trainer, *all, truths.values, figures);
            }};
  }

  /// The first steps in their order, or sequences by their target.
  Plot plot(std::vector<std::array<double, 3>> points) const {
    constexpr std::size_t shown = 300;
    std::erase_if(points, [&](const auto& point) { return !per_step_ && std::isnan(point[1]); });
    if (!per_step_) points.resize(std::min(points.size(), shown));
    std::sort(points.begin(), points.end(),
              [key = per_step_ ? 0 : 1](const auto& a, const auto& b) { return a[key] < b[key]; });
    Plot plot{.title = targets_.names[0],
              .x_title = per_step_ ? "step" : "sequences, by their target",
              .lines = {{"actual"}, {"predicted"}}};
    for (std::size_t i = 0; i < std::min(points.size(), shown); ++i) {
      plot.x.push_back(static_cast<double>(i + 1));
      for (int line = 0; line < 2; ++line)
        plot.lines[line].y.push_back(targets_.original(0, points[i][line + 1]));
    }
    return plot;
  }

  bool per_step_ = true;
  int window_ = 0;
  int burn_in_ = 0;
  Scaler targets_;
};

}  // namespace

std::unique_ptr<Task> make_regress_task(Context context, Settings settings) {
  return std::make_unique<RegressTask>(std::move(context), std::move(settings));
}

}  // namespace trainer::internal
