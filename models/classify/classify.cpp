#include <algorithm>
#include <cmath>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/task_kind.hpp>

#include "classify/classes.hpp"
#include "classify/texts.hpp"
#include "common/supervised_task.hpp"

namespace trainer::internal {
namespace {

using Ids = std::vector<std::int32_t>;

/// A class for a text, for a whole sequence of numbers, or for each of its steps.
class ClassifyTask final : public SupervisedTask {
 public:
  using SupervisedTask::SupervisedTask;

  Parts prepare(const TrainJob& job) override {
    SequenceData data = read_file({job.data, job.reading}, name_of(TaskKind::classify), Labels::required);
    per_step = data.labels_per_step;
    return with_files(per_step ? prepare_steps(data, job) : prepare_wholes(data, job), job);
  }

  Json state() const override {
    Json state = Json()
                     .set("labels", classes_.names.words())
                     .set("label_counts", classes_.counts)
                     .set("input", encoder.state())
                     .set("usual_change", change_)
                     .set("words", words_.known.words());
    if (per_step) state.set("steps", Json().set("window", window).set("burn_in", burn_in));
    return marked(state);
  }
  bool needs_second_format() const override { return per_step || SupervisedTask::needs_second_format(); }

  void restore(const Json& state) override {
    classes_ = {Vocabulary(state["labels"].as<std::vector<std::string>>()),
                state["label_counts"].as<std::vector<double>>()};
    encoder = InputEncoder(state["input"]);
    change_ = state["usual_change"].as<double>();
    words_.known = Vocabulary(state["words"].as<std::vector<std::string>>());
    require<DataError>(!classes_.names.empty() && std::ssize(classes_.counts) == classes_.names.size(),
                       "its classes and their counts don't agree");
    if (const auto steps = state.find("steps"); steps && !reads_text()) {
      per_step = true;
      window = (*steps)["window"].as<int>();
      burn_in = (*steps)["burn_in"].as<int>();
      check_steps();
    }
  }

  /// Changes are features of their own, since a model is slow to find the small ones of a smooth signal.
  Preprocessing preprocessing() const override {
    if (reads_text()) return {};
    Preprocessing all = encoder.preprocessing({Features::numbers, Features::categories, Features::changes});
    all.usual_change = change_;
    return all;
  }
  std::vector<std::string> outputs() const override { return classes_.names.words(); }

  void build(Model& model) override {
    if (reads_text()) {
      embedding = &words_.add_embedding(model.layers(), settings());
      add_dropout(model);
    }
    add_layers(model, reads_text() ? settings().embedding : input_width(), classes_.names.size());
  }

  void initialise(const Model& model) override {
    if (reads_text()) words_.initialise(*embedding, model.context());
  }

  std::shared_ptr<Loss> loss() override { return cross_entropy(classes_.names.words(), classes_.counts); }

  Goal goal() const override {
    return {"accuracy", true, "naive_accuracy", "always giving the most frequent class", true};
  }

  Part read(const Source& source) override {
    const SequenceData data = read_input(source, Labels::required);
    require<DataError>(known_classes(data) > 0, source.name,
                       " has none of the model's classes; name their column with --target");
    require<DataError>(
        data.labels_per_step == per_step, source.name,
        " has classes that change within a sequence, but the model gives one for a whole sequence");
    if (per_step) return chunked_file(data, step_classes(data, source.name), source.name);
    std::vector<std::size_t> sequences = indices(data.sequences());
    std::erase_if(sequences, [&](std::size_t i) { return data.label_ids[i] == SequenceData::no_label; });
    return wholes_part(data, {preprocessing(), data}, sequences, source.name);
  }

  void predict(const Model& model, const Source& source, Predictions& out) override {
    SequenceData data = read_input(source, Labels::optional);
    // Without a header, only its values tell a row's label from its first step.
    if (data.options.format == "ucr" && source.options.target.empty() &&
        !data.options.header.value_or(false) && known_classes(data) * 2 < data.labels.size()) {
      Source unlabelled = source;
      unlabelled.options.target = {"none"};
      data = read_input(unlabelled, Labels::optional);
    }
    Predictions::Header header{.label = "label", .values = users_names(outputs()), .probabilities = true};
    const Answer answer = [&](std::span<float> scores, std::span<double> values) {
      const int label = likeliest(scores);
      softmax(scores);
      std::ranges::copy(scores, values.begin());
      return classes_.names[label];
    };
    if (per_step) return predict_rows(model, data, std::move(header), answer, out);

    const auto all = examples(data, {preprocessing(), data}, indices(data.sequences()), {}, source.name);
    const bool named = !reads_text() || !data.id_columns.empty();
    if (named) header.keys = id_names(data);
    if (reads_text()) header.keys.push_back({"text"});
    out.start(std::move(header));
    std::vector<double> values(classes_.names.size());
    infer(model, *all, [&](const Output& output) {
      std::vector<Json> keys = named ? id_cells(data, output.example) : std::vector<Json>();
      if (reads_text()) keys.emplace_back(data.text_of(output.example));
      std::vector<float> scores(output[0].begin(), output[0].end());
      const std::string_view label = answer(scores, values);
      out.row(output.example, keys, label, values);
    });
  }

 private:
  bool reads_text() const { return encoder.width() == 0; }

  SequenceData read_input(Source source, Labels labels) const {
    if (per_step) source.options.per_step = true;
    return read_encoded(source, labels);
  }

  int known_classes(const SequenceData& data) const {
    return static_cast<int>(
        std::ranges::count_if(classes_.translate(data), [](std::int32_t id) { return id >= 0; }));
  }

  Parts prepare_wholes(SequenceData& data, const TrainJob& job) {
    const auto sequences = split_sequences(data, job, settings().seed);
    const std::vector<RowRange> training =
        rows_of(data, data.options.text.empty() ? sequences[0] : std::vector<std::size_t>());
    encode_training_file(data, training, job.data);
    const Ids labels = transformed(sequences[0], [&](std::size_t i) { return data.label_ids[i]; });
    has_new_targets = classes_.learn(data, labels, job.data);
    if (reads_text()) {
      int width = 64;
      const auto counts = learn_words(data, sequences[0], words_,
                                      [&] { width = words_.add_vectors(settings(), context(), width); });
      use_defaults({.hidden = 64,
                    .embedding = width,
                    .dropout = 0.3,
                    .word_dropout = 1,
                    .epochs = epochs_for(1000, labels.size(), 32, 4, 60),
                    .rate = 3e-3,
                    .schedule = "cosine"});
      hiding_ = word_dropout(counts, settings());
    } else {
      learn_change(data, training, job.data);
      use_defaults(with_convolutions({.hidden = 128,
                                      .dropout = 0.3,
                                      .epochs = epochs_for(1000, labels.size(), 16, 20, 300),
                                      .batch = 16,
                                      .rate = 3e-3,
                                      .schedule = "cosine"},
                                     training));
    }
    const Ids classes = classes_.translate(data);
    require<DataError>(
        sequences[1].empty() ||
            std::ranges::any_of(sequences[1], [&](std::size_t i) { return classes[data.label_ids[i]] >= 0; }),
        "the validation part of ", job.data,
        " has only classes that the training part lacks; change --split");
    const FeatureTables tables(preprocessing(), data);
    const auto part = [&](int index) { return wholes_part(data, tables, sequences[index], job.data); };
    return {part(0), part(1), part(2), reads_text() || picks_epoch(job, sequences[1].size())};
  }

  Parts prepare_steps(SequenceData& data, const TrainJob& job) {
    const TimeSplit rows = split_rows(data, job);
    encode_training_file(data, rows[0], job.data);
    Ids labels;
    for (const RowRange& range : rows[0])
      labels.insert(labels.end(), data.label_ids.begin() + range.first, data.label_ids.begin() + range.end);
    has_new_targets = classes_.learn(data, labels, job.data);
    learn_change(data, rows[0], job.data);
    choose_steps(job.reading, rows[0]);
    use_defaults({.model = "lstm",
                  .hidden = 64,
                  .dropout = 0.1,
                  .epochs = chunk_epochs(rows[0]),
                  .batch = 16,
                  .rate = 5e-3,
                  .schedule = "cosine"});
    return chunked_parts(data, step_classes(data, job.data), rows, job.data);
  }

  /// The root mean square of a standardised number's change from one step to the next.
  void learn_change(const SequenceData& data, std::span<const RowRange> training, const std::string& file) {
    require(settings().vectors.empty(), "--vectors is for text, and ", file, " holds numbers");
    if (restored()) return;
    double sum = 0, count = 0;
    const FeatureTables tables(preprocessing(), data);  // with plain changes, as change_ is still 1
    for (const RowRange& rows : training) {
      if (rows.size() < 2 || !tables.source(Features::changes)) continue;
      const RowView changes = tables.view(Features::changes, {rows.first + 1, rows.end});
      const std::span values(changes[0], changes[static_cast<std::int64_t>(rows.size()) - 1]);
      for (const float change : values) sum += std::pow(change, 2);
      count += static_cast<double>(values.size());
    }
    change_ = sum > 0 ? std::sqrt(sum / count) : 1;
  }

  void warn_of_unknown(std::size_t count, const char* items, const std::string& file) const {
    warn_if(count > 0, file, ": ", count, ' ', items,
            " have a class that training lacks, and count as wrong");
  }

  Answers step_classes(const SequenceData& data, const std::string& file) const {
    const Ids known = classes_.translate(data);
    const Tensor classes({std::ssize(data.label_ids)}, DType::int32);  // -1 if unknown or none
    std::ranges::transform(data.label_ids, classes.data<std::int32_t>(),
                           [&](std::int32_t id) { return id < 0 ? -1 : known[id]; });
    warn_of_unknown(
        std::ranges::count_if(data.label_ids, [&](std::int32_t id) { return id >= 0 && known[id] < 0; }),
        "steps", file);
    const auto any_in = [classes](RowRange rows) {
      return std::ranges::max(classes.values<std::int32_t>().subspan(rows.first, rows.size())) >= 0;
    };
    const auto score = [=, this, labels = std::make_shared<const Ids>(data.label_ids)](
                           Trainer& trainer, Chunks& all, Figures* figures) {
      Confusion confusion(outputs());
      const Look look = by_row(all, [&](std::size_t row, std::span<const float> scores) {
        if ((*labels)[row] != SequenceData::no_label)
          confusion.add(classes.data<std::int32_t>()[row], likeliest(scores));
      });
      const double loss = evaluate(trainer, all, look).mean_loss();
      return classes_.metrics(loss, std::move(confusion), figures);
    };
    return {"class", RowTable(classes), any_in, score};
  }

  Part wholes_part(const SequenceData& data, const FeatureTables& tables,
                   const std::vector<std::size_t>& sequences, const std::string& file) const {
    if (sequences.empty()) return {};
    const Ids known = classes_.translate(data);
    // -1 for a class that the model lacks.
    const Ids truths = transformed(sequences, [&](std::size_t i) { return known[data.label_ids[i]]; });
    warn_of_unknown(std::ranges::count(truths, Vocabulary::absent), "sequences", file);
    const auto all = examples(data, tables, sequences, truths, file);
    const auto score = [=, this](Trainer& trainer, Figures* figures) {
      Confusion confusion(outputs());
      const Totals totals = evaluate(trainer, *all, [&](const Output& output) {
        confusion.add(truths[output.example], likeliest(output[0]));
      });
      return classes_.metrics(totals.mean_loss(), std::move(confusion), figures);
    };
    return {all, score, concat(sequences.size(), reads_text() ? " texts" : " sequences")};
  }

  std::shared_ptr<Examples> examples(const SequenceData& data, const FeatureTables& tables,
                                     const std::vector<std::size_t>& sequences,
                                     std::span<const std::int32_t> truths, const std::string& file) const {
    if (reads_text() == data.options.text.empty())
      throw DataError(file + " has no column of text, which the model needs; name it with --text");
    const auto label = [&](std::size_t i) {
      return truths.empty() ? Tensor() : Tensor::view(&truths[i], {1});
    };
    if (!reads_text()) {
      const auto all = std::make_shared<WholeSequences>(tables);
      for (std::size_t i = 0; i < sequences.size(); ++i) all->add(rows_of(data, sequences[i]), label(i));
      // Noise averages out over many columns, so these bear more of it than a single one does.
      all->jitter = std::min(0.4, 0.12 * std::sqrt(preprocessing().width(Features::numbers)));
      all->distorts = settings().convolutions > 0;
      return all;
    }
    const auto all = std::make_shared<Texts>();
    all->hiding = hiding_;
    std::size_t shortened = 0;
    for (std::size_t i = 0; i < sequences.size(); ++i)
      all->add(word_rows(data.text_of(sequences[i]), words_, shortened), label(i));
    warn_if(shortened > 0, file, ": ", shortened, " texts are read only up to their first ", max_tokens,
            " words");
    return all;
  }

  Classes classes_;
  double change_ = 1;
  Words words_;
  std::vector<float> hiding_;
};

}  // namespace

const TaskType classify_task{
    .name = name_of(TaskKind::classify), .make = make_task<ClassifyTask>, .classifies = true};

}  // namespace trainer::internal
