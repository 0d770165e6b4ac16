#include <algorithm>
#include <cmath>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "classify/texts.hpp"
#include "common/sequence_task.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

constexpr int max_classes = 10'000;

/// One class for a whole sequence of numbers, or for a text.
class ClassifyTask final : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  Parts prepare(const TrainJob& job) override {
    SequenceData data = read_file(job.data, job.reading, "classify", Labels::required);
    const auto parts = split_sequences(data, job, settings().seed);
    encode_training_file(
        data, rows_of(data, data.options.text.empty() ? parts[0] : std::vector<std::size_t>()), job.data);
    learn_classes(data, parts[0], job.data);
    if (reads_text()) {
      int width = 64;
      const auto counts = learn_words(data, parts[0], words_,
                                      [&] { width = words_.add_vectors(settings(), context(), width); });
      use_defaults({.hidden = 64,
                    .embedding = width,
                    .dropout = 0.3,
                    .word_dropout = 1,
                    .epochs = epochs_for(1000, parts[0].size(), 32, 4, 60),
                    .rate = 3e-3,
                    .schedule = "cosine"});
      hiding_ = word_dropout(counts, settings());
    } else {
      if (!settings().vectors.empty())
        throw InvalidArgument(detail::concat("--vectors is for text, and ", job.data, " holds numbers"));
      if (!restored()) change_ = usual_change(data, parts[0]);
      use_defaults({.hidden = 128,
                    .dropout = 0.3,
                    .epochs = epochs_for(1000, parts[0].size(), 16, 20, 300),
                    .batch = 16,
                    .rate = 3e-3,
                    .schedule = "cosine"});
    }
    const FeatureTables tables(preprocessing(), data);
    const auto cut = [&](int index) { return part(data, tables, parts[index], job.data); };
    return with_files({cut(0), cut(1), cut(2)}, job);
  }

  Json state() const override {
    return Json()
        .set("labels", labels_.words())
        .set("label_counts", counts_)
        .set("input", encoder.state())
        .set("usual_change", change_)
        .set("words", words_.known.words());
  }

  void restore(const Json& state) override {
    labels_ = Vocabulary(state["labels"].as<std::vector<std::string>>());
    counts_ = state["label_counts"].as<std::vector<double>>();
    encoder = InputEncoder(state["input"]);
    change_ = state["usual_change"].as<double>();
    words_.known = Vocabulary(state["words"].as<std::vector<std::string>>());
    if (labels_.empty() || std::ssize(counts_) != labels_.size())
      throw DataError("its classes and their counts don't agree");
  }

  /// In a smooth signal, the changes are too small for a model to find soon by itself.
  Preprocessing preprocessing() const override {
    if (reads_text()) return {};
    Preprocessing all = encoder.preprocessing({Features::numbers, Features::categories, Features::changes});
    all.usual_change = change_;
    return all;
  }

  void build(Model& model) override {
    if (reads_text()) {
      embedding = &words_.add_embedding(model.layers(), settings());
      add_dropout(model);
    }
    const int width = add_recurrent(model, reads_text() ? settings().embedding : input_width()).output();
    model.add<MeanPool>();
    add_head(model, width, labels_.size());
  }

  void initialise(const Model& model) override {
    if (reads_text()) words_.initialise(*embedding, model.context());
  }

  std::shared_ptr<Loss> loss() override { return cross_entropy(labels_.words(), counts_); }

  Goal goal() const override {
    return {"accuracy", true, "naive_accuracy", "always giving the most frequent class", true};
  }

  Part read(const std::string& file, const DataOptions& options) override {
    const SequenceData data = read_encoded(file, options, Labels::required);
    if (known_classes(data) == 0)
      throw DataError(file + " has none of the model's classes; name their column with --target");
    std::vector<std::size_t> labelled = all_sequences(data);
    std::erase_if(labelled, [&](std::size_t i) { return data.label_ids[i] == SequenceData::no_label; });
    return part(data, {preprocessing(), data}, labelled, file);
  }

  Metrics score(Trainer& trainer, Dataset& all, const std::vector<int>& truths, Figures* figures) const {
    Confusion confusion(labels_.words());
    const Totals totals = evaluate(trainer, all, [&](const Output& output) {
      confusion.add(truths[output.example], likeliest(output[0]));
    });
    const auto commonest = std::max_element(counts_.begin(), counts_.end()) - counts_.begin();
    Metrics metrics{
        {"loss", totals.mean_loss()},
        {"accuracy", confusion.accuracy()},
        {"f1", confusion.macro_f1()},
        {"naive_accuracy",
         static_cast<double>(std::count(truths.begin(), truths.end(), commonest)) / truths.size()}};
    if (figures != nullptr) figures->confusion = std::move(confusion);
    return metrics;
  }

  void predict(const Model& model, const std::string& file, const DataOptions& options,
               Predictions& out) override {
    SequenceData data = read_encoded(file, options, Labels::optional);
    // Without a header, only its values tell a row's label from its first step.
    if (data.options.format == "ucr" && options.target.empty() && !data.options.header.value_or(false) &&
        known_classes(data) * 2 < data.labels.size()) {
      DataOptions unlabelled = options;
      unlabelled.target = {"none"};
      data = read_encoded(file, unlabelled, Labels::optional);
    }
    const auto all = examples(data, {preprocessing(), data}, all_sequences(data), {}, file);
    out.start({reads_text()       ? "text"
               : data.ids.empty() ? "sequence"
                                  : data.options.id,
               "label", "probability"});
    infer(model, *all, [&](const Output& output) {
      const int label = likeliest(output[0]);
      float sum = 0;
      for (const float score : output[0]) sum += std::exp(score - output[0][label]);
      out.row({reads_text() ? Json(data.text_of(output.example)) : name_of(data, output.example),
               labels_[label], 1 / sum});
    });
  }

 private:
  bool reads_text() const { return encoder.width() == 0; }

  Part part(const SequenceData& data, const FeatureTables& tables, const std::vector<std::size_t>& sequences,
            const std::string& file) const {
    if (sequences.empty()) return {};
    std::vector<int> truths;  // -1 for a class that the model lacks
    for (const std::size_t i : sequences)
      truths.push_back(find_word(labels_, data.labels[data.label_ids[i]]));
    if (const auto unknown = std::ranges::count(truths, Vocabulary::absent); unknown > 0)
      warn({concat(file, ": ", unknown, " sequences have a class that training lacks, and count as wrong")});
    const auto all = examples(data, tables, sequences, truths, file);
    return {all,
            [=, this](Trainer& trainer, Figures* figures) { return score(trainer, *all, truths, figures); }};
  }

  int known_classes(const SequenceData& data) const {
    const std::vector<std::string> names = data.labels.words();
    return static_cast<int>(std::count_if(names.begin(), names.end(),
                                          [&](const auto& name) { return find_word(labels_, name) >= 0; }));
  }

  /// A restored model keeps its classes unless the file has new ones.
  void learn_classes(const SequenceData& data, const std::vector<std::size_t>& training,
                     const std::string& file) {
    std::vector<double> counts(data.labels.size());
    for (const std::size_t sequence : training) ++counts[data.label_ids[sequence]];
    std::vector<std::string> names;
    for (int id = 0; id < data.labels.size(); ++id) {
      if (counts[id] > 0) names.emplace_back(data.labels[id]);
    }
    std::sort(names.begin(), names.end());
    has_new_targets = std::ranges::any_of(names, [&](const auto& name) { return labels_.find(name) < 0; });
    if (has_new_targets) labels_ = Vocabulary(names);
    if (labels_.size() < 2 || labels_.size() > max_classes) {
      throw DataError(concat("classification needs 2 to ", max_classes, " classes, and the training part of ",
                             file, " has ", labels_.size(), "; name their column with --target"));
    }
    counts_.assign(labels_.size(), 0);
    for (const std::string& name : names) counts_[labels_.find(name)] = counts[data.labels.find(name)];
  }

  /// The root mean square of a standardised number's change from one step to the next.
  double usual_change(const SequenceData& data, const std::vector<std::size_t>& training) const {
    double sum = 0, count = 0;
    const FeatureTables tables(preprocessing(), data);  // with plain changes, as change_ is still 1
    for (const RowRange& rows : rows_of(data, training)) {
      if (rows.size() < 2 || !tables.source(Features::changes)) continue;
      const Tensor changes = tables.rows(Features::changes, {rows.first + 1, rows.end});
      for (const float change : changes.values()) sum += std::pow(change, 2);
      count += changes.size();
    }
    return sum > 0 ? std::sqrt(sum / count) : 1;
  }

  std::shared_ptr<Examples> examples(const SequenceData& data, const FeatureTables& tables,
                                     const std::vector<std::size_t>& sequences, std::span<const int> truths,
                                     const std::string& file) const {
    if (reads_text() == data.options.text.empty())
      throw DataError(file + " has no column of text, which the model needs; name it with --text");
    const auto label = [&](std::size_t i) {
      return truths.empty() ? Tensor() : Tensor::view(&truths[i], {1});
    };
    if (!reads_text()) {
      const auto all = std::make_shared<WholeSequences>(tables);
      for (std::size_t i = 0; i < sequences.size(); ++i) all->add(rows_of(data, sequences[i]), label(i));
      // Many columns make up for each other's noise, and a single one can't.
      all->jitter = std::min(0.4, 0.12 * std::sqrt(preprocessing().width(Features::numbers)));
      return all;
    }
    const auto all = std::make_shared<Texts>();
    all->hiding = hiding_;
    std::size_t shortened = 0;
    for (std::size_t i = 0; i < sequences.size(); ++i)
      all->add(word_rows(data.text_of(sequences[i]), words_, shortened), label(i));
    if (shortened > 0)
      warn({concat(file, ": ", shortened, " texts are read only up to their first ", max_tokens, " words")});
    return all;
  }

  Vocabulary labels_;
  std::vector<double> counts_;
  double change_ = 1;
  Words words_;
  std::vector<float> hiding_;
};

}  // namespace

std::unique_ptr<Task> make_classify_task(Context context, Settings settings) {
  return std::make_unique<ClassifyTask>(std::move(context), std::move(settings));
}

}  // namespace trainer::internal
