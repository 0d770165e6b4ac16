#include <algorithm>
#include <bit>
#include <cmath>

#include <trainer/detail/messages.hpp>
#include <trainer/layers.hpp>

#include "common/supervised_task.hpp"

namespace trainer::internal {

namespace {

constexpr int max_steps = 65'536;
constexpr std::size_t uncut = INT32_MAX / 2;

std::size_t count_rows(std::span<const RowRange> ranges) {
  std::size_t rows = 0;
  for (const RowRange& range : ranges) rows += range.size();
  return rows;
}

}  // namespace

std::size_t sequence_of(const SequenceData& data, std::size_t row) {
  return std::upper_bound(data.starts.begin(), data.starts.end() - 1, row) - data.starts.begin() - 1;
}

TimeSplit SupervisedTask::split_rows(const SequenceData& data, const TrainJob& job) const {
  if (per_step && data.sequences() < 10)
    return follows_first_release ? split_by_date(data, job) : split_by_time(data, job);
  const auto sequences = split_sequences(data, job, settings().seed);
  return {rows_of(data, sequences[0]), rows_of(data, sequences[1]), rows_of(data, sequences[2])};
}

bool SupervisedTask::picks_epoch(const TrainJob& job, std::size_t sequences) const {
  // With fewer, the best score is mostly luck, and the last epoch does better. --valid and --patience ask for
  // the part to be used all the same.
  constexpr std::size_t enough = 50;
  if (follows_first_release || per_step || sequences == 0 || sequences >= enough || !job.valid.empty() ||
      settings().patience > 0)
    return true;
  context().log(
      LogLevel::info,
      concat(sequences, " validation sequences are too few to pick an epoch, so the last one is kept"));
  return false;
}

Settings SupervisedTask::with_convolutions(Settings defaults, std::span<const RowRange> training) const {
  std::vector<std::size_t> lengths = transformed(training, &RowRange::size);
  std::ranges::sort(lengths);
  const auto usual = static_cast<double>(lengths[lengths.size() / 2]);
  if (!follows_first_release && !restored() && !per_step && usual >= 96)
    defaults.convolutions = std::min(static_cast<int>(std::lround(std::log2(usual / 64))), 10);
  if ((settings().convolutions != Settings::unset ? settings() : defaults).convolutions <= 0) return defaults;

  // A recurrent layer learns a few sequences by heart before the convolutions have found anything.
  defaults.hidden = static_cast<int>(std::clamp<std::size_t>(std::bit_floor(training.size() / 32), 8, 64));
  defaults.dropout = defaults.hidden == 8 ? 0.8 : 0.5;
  defaults.epochs = epochs_for(2000, training.size(), 16, 20, 800);
  return defaults;
}

void SupervisedTask::add_layers(Model& model, int width, int outputs) {
  if (settings().convolutions <= 0) {
    width = add_recurrent(model.layers(), width, carried_steps() ? settings().batch : 0).output();
    if (!per_step) model.add<MeanPool>();
    return add_head(model, width, outputs, per_step);
  }
  require(!per_step, "--convolutions shorten a sequence, so they can't serve an answer for each step");
  const auto convolve = [&](const std::string& name, int channels, int kernel, int stride) {
    model
        .add<Conv1d>(
            {.input = width, .output = channels, .kernel = kernel, .stride = stride, .padding = kernel / 2})
        .set_name(name);
    model.add<LayerNorm>({channels}).set_name(name + "_norm");
    model.add<Activation>({Activation::Kind::relu});
    width = channels;
  };
  for (int i = 0; i < settings().convolutions; ++i) convolve(concat("convolution", i), 32, 7, 2);
  for (int i = 0; i < 2; ++i) convolve(concat("shapes", i), 64, 5, 1);

  // The head sees the convolutions' mean, which says what shapes occur and needs few sequences to learn,
  // beside the recurrent layer's, which knows their order and needs many.
  auto& summary = model.add<Concat>();
  summary.set_name("summary");
  summary.branch().add<MeanPool>();
  Sequential& order = summary.branch();
  order.set_name("order");
  width += add_recurrent(order, width).output();
  order.add<MeanPool>();
  add_head(model, width, outputs, false);
}

void SupervisedTask::choose_steps(const DataOptions& options, std::span<const RowRange> training) {
  const std::size_t usual = count_rows(training) / training.size();
  if (options.window != 0) window = options.window;
  if (window == 0) window = bidirectional() ? 256 : 64;
  if (!restored()) burn_in = usual > 200 ? static_cast<int>(std::min<std::size_t>(usual / 20, 50)) : 0;
  burn_in = per_step ? options.burn_in.value_or(burn_in) : 0;
  check_steps();
  if (per_step) findings.insert(findings.end(), {{"window", concat(window)}, {"burn-in", concat(burn_in)}});
}

void SupervisedTask::check_steps() const {
  require_range("--window", window, 1, max_steps);
  require_range("--burn-in", burn_in, 0, max_steps);
}

int SupervisedTask::chunk_epochs(std::span<const RowRange> training) const {
  const std::size_t examples =
      per_step ? std::max(count_rows(training) / window, training.size()) : training.size();
  return epochs_for(2000, examples, 16, 10, 400);
}

std::vector<Stretch> SupervisedTask::cut(const SequenceData& data, std::span<const RowRange> part,
                                         std::size_t length, std::size_t unscored) const {
  std::vector<Stretch> stretches;
  const std::size_t margin = burn_in;
  if (bidirectional()) length = window;
  for (const RowRange& rows : part) {
    if (rows.size() == 0) continue;
    const std::size_t sequence = sequence_of(data, rows.first), start = data.starts[sequence];
    if (!per_step) stretches.push_back({rows, {sequence, sequence + 1}});
    for (std::size_t first = std::max(rows.first, start + unscored); per_step && first < rows.end;
         first += length) {
      const std::size_t end = std::min(first + length, rows.end);
      stretches.push_back({{first - std::min(margin, first - start),
                            bidirectional() ? std::min(end + margin, rows.end) : end},
                           {first, end}});
    }
  }
  return stretches;
}

Part SupervisedTask::chunked(const SequenceData& data, const FeatureTables& tables, const Answers& answers,
                             std::span<const RowRange> rows, std::size_t length,
                             const std::string& name) const {
  std::vector<Stretch> stretches = cut(data, rows, length, burn_in);
  if (std::ranges::none_of(stretches, answers.any_in, &Stretch::scored)) {
    require<DataError>(name.empty(), name, " has no ", answers.kind, " after the first ", burn_in,
                       " steps, which only warm the model up; check --target and --burn-in");
    return {};
  }
  const auto all =
      std::make_shared<Chunks>(tables, answers.table, per_step, std::move(stretches), carried_steps());
  return {all,
          [all, score = answers.score](Trainer& trainer, Figures* figures) {
            return score(trainer, *all, figures);
          },
          describe_rows(data, rows, "sequences")};
}

Parts SupervisedTask::chunked_parts(const SequenceData& data, const Answers& answers, const TimeSplit& rows,
                                    const std::string& file) const {
  // Training cuts long sequences, so that every place in the batch has work.
  const std::size_t share = (count_rows(rows[0]) + settings().batch - 1) / settings().batch;
  const FeatureTables tables(preprocessing(), data);
  return {chunked(data, tables, answers, rows[0], std::max<std::size_t>(window, share),
                  "the training part of " + file),
          chunked(data, tables, answers, rows[1], uncut), chunked(data, tables, answers, rows[2], uncut)};
}

Part SupervisedTask::chunked_file(const SequenceData& data, const Answers& answers,
                                  const std::string& file) const {
  return chunked(data, {preprocessing(), data}, answers, rows_of(data), uncut, file);
}

Task::Look SupervisedTask::by_row(const Chunks& all,
                                  const std::function<void(std::size_t, std::span<const float>)>& visit) {
  return [&all, visit](const Output& output) {
    for (int step = 0; step < output.steps; ++step) {
      if (const auto row = all.target_row(output.example, output.first + step)) visit(*row, output[step]);
    }
  };
}

void SupervisedTask::predict_rows(const Model& model, const SequenceData& data, Predictions::Header header,
                                  const Answer& answer, Predictions& out) const {
  const std::size_t width = header.values.size(), count = per_step ? data.starts.back() : data.sequences();
  std::vector<float> outputs(count * width, NAN);
  Chunks all({preprocessing(), data}, {}, per_step, cut(data, rows_of(data), uncut, 0), carried_steps());
  infer(model, all, by_row(all, [&](std::size_t row, std::span<const float> output) {
          std::ranges::copy(output, &outputs[row * width]);
        }));

  const bool named = !per_step || data.sequences() > 1;
  if (named) header.keys = id_names(data);
  if (per_step) header.keys.push_back(step_name(data));
  out.start(std::move(header));
  std::vector<std::uint32_t> in_file_order(count);
  for (std::uint32_t row = 0; row < count; ++row)
    in_file_order[per_step && !data.file_rows.empty() ? data.file_rows[row] : row] = row;
  std::vector<double> values(width);
  for (const std::uint32_t row : in_file_order) {
    const std::size_t sequence = per_step ? sequence_of(data, row) : row;
    std::vector<Json> keys = named ? id_cells(data, sequence) : std::vector<Json>();
    if (per_step) keys.push_back(step_cell(data, sequence, row));
    const std::string_view label = answer(std::span(outputs).subspan(row * width, width), values);
    out.row(sequence, keys, label, values);
  }
}

}  // namespace trainer::internal
