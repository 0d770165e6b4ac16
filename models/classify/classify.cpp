#include <algorithm>
#include <cmath>
#include <numeric>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "classify/tokens.hpp"
#include "common/sequence_task.hpp"
#include "common/words.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

constexpr int max_classes = 10'000;
constexpr int max_words = 100'000;
constexpr std::size_t max_tokens = 1000;

/// Sequences with a class each. Training hides rare words, and adds noise to numbers.
class Classified final : public InMemoryDataset {
 public:
  std::vector<int> truths;    ///< -1 for a class that the model lacks.
  std::vector<float> hiding;  ///< By word id, the probability that it becomes the unknown word.
  double jitter = 0;          ///< The deviation of the noise.

  Batch gather(std::span<const std::size_t> examples, Random* noise) override {
    Batch batch = InMemoryDataset::gather(examples, noise);
    const Tensor& input = batch["input"].values;
    if (noise != nullptr && !hiding.empty()) {
      for (std::int32_t& id : input.values<std::int32_t>())
        id = id > 0 && noise->uniform() < hiding[id] ? 0 : id;
    } else if (noise != nullptr && jitter > 0) {
      const double reach = jitter * std::sqrt(12.0);
      for (float& value : input.values()) value += static_cast<float>(reach * (noise->uniform() - 0.5));
    }
    return batch;
  }
};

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
    std::vector<float> hiding;
    if (reads_text()) {
      vectors_ = read_vectors(settings());
      warn(vectors_.warnings);
      use_defaults({.hidden = 64,
                    .embedding = vectors_.size > 0 ? vectors_.size : 64,
                    .dropout = 0.3,
                    .word_dropout = 1,
                    .epochs = epochs_for(1000, parts[0].size(), 32, 4, 60),
                    .rate = 3e-3,
                    .schedule = "cosine"});
      hiding = learn_words(data, parts[0]);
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
    const auto part = [&](int index) {
      return parts[index].empty() ? nullptr : examples(data, parts[index], job.data);
    };
    const auto train = part(0);
    train->hiding = std::move(hiding);
    // Many columns make up for each other's noise, and a single one can't.
    train->jitter = std::min(0.4, 0.12 * std::sqrt(encoder.numbers()));
    return with_files({train, part(1), part(2)}, job);
  }

  Json state() const override {
    return Json()
        .set("labels", labels_.words())
        .set("label_counts", counts_)
        .set("input", encoder.state())
        .set("usual_change", change_)
        .set("words", words_.words());
  }

  void restore(const Json& state) override {
    labels_ = Vocabulary(state["labels"].as<std::vector<std::string>>());
    counts_ = state["label_counts"].as<std::vector<double>>();
    encoder = InputEncoder(state["input"]);
    change_ = state["usual_change"].as<double>();
    words_ = Vocabulary(state["words"].as<std::vector<std::string>>());
    if (labels_.empty() || std::ssize(counts_) != labels_.size())
      throw DataError("its classes and their counts don't agree");
  }

  void build(Model& model) override {
    if (reads_text()) {
      embedding_ = &model.add<Embedding>({.symbols = words_.size() + 1, .width = settings().embedding})
                        .set_name("embedding");
      add_dropout(model);
    }
    const int width =
        add_recurrent(model, reads_text() ? settings().embedding : encoder.features() + encoder.numbers())
            .output();
    model.add<MeanPool>();
    model.add<Linear>({width, labels_.size()}).set_name("head");
  }

  void initialise(const Model& model) override {
    if (reads_text()) copy_vectors(std::exchange(vectors_, {}), words_, 1, *embedding_, model.context());
  }

  std::shared_ptr<Loss> loss() override { return cross_entropy(labels_.words(), counts_); }

  Goal goal() const override {
    return {"accuracy", true, "naive_accuracy", "always giving the most frequent class", true};
  }

  std::shared_ptr<Dataset> read(const std::string& file, const DataOptions& options) override {
    const SequenceData data = read_encoded(file, options, Labels::required);
    if (known_classes(data) == 0)
      throw DataError(file + " has none of the model's classes; name their column with --target");
    std::vector<std::size_t> labelled = all_sequences(data);
    std::erase_if(labelled, [&](std::size_t i) { return data.label_ids[i] == SequenceData::no_label; });
    return examples(data, labelled, file);
  }

  Metrics score(Trainer& trainer, Dataset& data, Figures* figures) override {
    const std::vector<int>& truths = dynamic_cast<const Classified&>(data).truths;
    Confusion confusion(labels_.words());
    auto truth = truths.begin();
    const Totals totals =
        evaluate(trainer, data, [&](std::size_t, const Batch& batch, const Evaluation& result) {
          for (int b = 0; b < batch.size(); ++b) confusion.add(*truth++, likeliest(result.output, b).first);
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
    data.label_ids.clear();
    const auto all = examples(data, all_sequences(data), file);
    out.start({reads_text()       ? "text"
               : data.ids.empty() ? "sequence"
                                  : data.options.id,
               "label", "probability"});
    for (std::size_t index = 0, i = 0, batches = all->start({.batch_size = settings().batch});
         index < batches; ++index) {
      const Batch batch = all->batch(index);
      const Tensor output = model.predict(batch);
      for (int b = 0; b < batch.size(); ++b, ++i) {
        const auto [label, probability] = likeliest(output, b);
        out.row({reads_text() ? Json(data.text_of(i)) : name_of(data, i), labels_[label], probability});
      }
    }
  }

 private:
  bool reads_text() const { return encoder.features() == 0; }

  /// The class of sequence `b` in an output [1, batch, classes], and its probability.
  std::pair<int, float> likeliest(const Tensor& output, int b) const {
    const auto scores = output.values().subspan(static_cast<std::size_t>(b) * labels_.size(), labels_.size());
    const auto best = std::max_element(scores.begin(), scores.end());
    float sum = 0;
    for (const float score : scores) sum += std::exp(score - *best);
    return {best - scores.begin(), 1 / sum};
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
    if (std::any_of(names.begin(), names.end(), [&](const auto& name) { return labels_.find(name) < 0; }))
      labels_ = Vocabulary(names);
    if (labels_.size() < 2 || labels_.size() > max_classes) {
      throw DataError(concat("classification needs 2 to ", max_classes, " classes, and the training part of ",
                             file, " has ", labels_.size(), "; name their column with --target"));
    }
    counts_.assign(labels_.size(), 0);
    for (const std::string& name : names) counts_[labels_.find(name)] = counts[data.labels.find(name)];
  }

  /// Keeps the most frequent words, and returns how likely training is to hide each.
  std::vector<float> learn_words(const SequenceData& data, const std::vector<std::size_t>& training) {
    Vocabulary seen;
    std::vector<double> counts;
    for (const std::size_t sequence : training) {
      for (const std::string& token : tokenise(data.text_of(sequence))) {
        const int id = seen.add(token);
        counts.resize(seen.size());
        ++counts[id];
      }
    }
    std::vector<int> order(restored() ? 0 : seen.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](int a, int b) { return std::pair(-counts[a], a) < std::pair(-counts[b], b); });
    for (int i = 0; i < std::min<int>(order.size(), max_words); ++i) words_.add(seen[order[i]]);
    add_common_words(vectors_, words_);

    std::vector<float> hiding(words_.size() + 1);
    for (int id = 0; id < words_.size(); ++id) {
      const int found = seen.find(words_[id]);
      if (found >= 0) hiding[id + 1] = settings().word_dropout / (settings().word_dropout + counts[found]);
    }
    return hiding;
  }

  /// The root mean square of a standardised number's change from one step to the next.
  double usual_change(const SequenceData& data, const std::vector<std::size_t>& training) const {
    double sum = 0, count = 0;
    const std::int64_t width = encoder.features();
    for (const std::size_t sequence : training) {
      const Tensor steps = encoder.tensor(data.inputs, rows_of(data, sequence));
      const std::span<const float> values = steps.values();
      for (std::int64_t i = width; i < std::ssize(values); ++i) {
        if (i % width >= encoder.numbers()) continue;
        sum += std::pow(values[i] - values[i - width], 2);
        ++count;
      }
    }
    return sum > 0 ? std::sqrt(sum / count) : 1;
  }

  /// Each step's features, then how its numbers changed since the step before. In a smooth signal those
  /// changes are too small for a model to find soon by itself.
  Tensor with_changes(const SequenceData& data, std::size_t sequence) const {
    const RowRange rows = rows_of(data, sequence);
    const int features = encoder.features(), width = features + encoder.numbers();
    Tensor steps({static_cast<std::int64_t>(rows.size()), width});
    for (std::size_t t = 0; t < rows.size(); ++t) {
      float* step = steps.data() + t * width;
      encoder.write(data.inputs, rows.first + t, step);
      for (int i = 0; t > 0 && i < encoder.numbers(); ++i)
        step[features + i] = static_cast<float>((step[i] - step[i - width]) / change_);
    }
    return steps;
  }

  /// Word i has the id i + 1, and 0 stands for all others and for an empty text.
  Tensor word_ids(std::string_view text, std::size_t& shortened) const {
    const std::vector<std::string> tokens = tokenise(text);
    shortened += tokens.size() > max_tokens;
    Tensor ids({static_cast<std::int64_t>(std::clamp<std::size_t>(tokens.size(), 1, max_tokens))},
               DType::int32);
    for (std::size_t i = 0; i < std::min(tokens.size(), max_tokens); ++i)
      ids.data<std::int32_t>()[i] = words_.find(tokens[i]) + 1;
    return ids;
  }

  std::shared_ptr<Classified> examples(const SequenceData& data, const std::vector<std::size_t>& sequences,
                                       const std::string& file) const {
    if (reads_text() == data.options.text.empty())
      throw DataError(file + " has no column of text, which the model needs; name it with --text");
    auto all = std::make_shared<Classified>();
    std::size_t shortened = 0;
    for (const std::size_t i : sequences) {
      const Tensor input = reads_text() ? word_ids(data.text_of(i), shortened) : with_changes(data, i);
      if (data.label_ids.empty()) {
        all->add(input);
      } else {
        all->add(input, all->truths.emplace_back(find_word(labels_, data.labels[data.label_ids[i]])));
      }
    }
    if (shortened > 0)
      warn({concat(file, ": ", shortened, " texts are read only up to their first ", max_tokens, " words")});
    if (const auto unknown = std::count(all->truths.begin(), all->truths.end(), Vocabulary::absent);
        unknown > 0) {
      warn({concat(file, ": ", unknown, " sequences have a class that training lacks, and count as wrong")});
    }
    return all;
  }

  Vocabulary labels_;
  std::vector<double> counts_;
  double change_ = 1;
  Vocabulary words_;
  WordVectors vectors_;
  const Layer* embedding_ = nullptr;
};

}  // namespace

std::unique_ptr<Task> make_classify_task(Context context, Settings settings) {
  return std::make_unique<ClassifyTask>(std::move(context), std::move(settings));
}

}  // namespace trainer::internal
