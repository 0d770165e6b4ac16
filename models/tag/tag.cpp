#include <algorithm>
#include <map>
#include <numeric>

#include <trainer/crf.hpp>
#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>

#include "common/split_sizes.hpp"
#include "common/task.hpp"
#include "common/words.hpp"
#include "tag/entities.hpp"
#include "tag/sentences.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

constexpr int max_tags = 10'000;

/// Small sets get smaller batches and more epochs, so that they too see well over a thousand steps.
Settings defaults_for(std::size_t sentences) {
  const int batch = sentences < 2000 ? 16 : 32;
  return {.layers = 2,
          .hidden = 128,
          .embedding = 64,
          .spelling = 64,
          .dropout = 0.4,
          .word_dropout = 1,
          .epochs = static_cast<int>(std::clamp<std::size_t>(1800 * batch / sentences, 12, 40)),
          .batch = batch,
          .rate = 4e-3,
          .schedule = "cosine",
          .warmup = 0.5};
}

/// A tag for each word of a sentence, from the word's vector and its spelling.
class TagTask final : public Task {
 public:
  using Task::Task;

  Parts prepare(const TrainJob& job) override {
    const bool generated = job.data.empty();
    vectors_ = read_vectors(settings());
    warn(vectors_.warnings);
    const auto text = generated
                          ? std::make_shared<const TaggedText>(generate_tagged_text(384, settings().seed))
                          : read_file(job.data, job.reading, Labels::required);
    const double held_out = generated ? 1.0 / 6 : 0.1;
    const auto sizes = split_sizes(job, text->sentences(), {held_out, held_out}, "sentences");
    Settings defaults =
        generated ? Settings{.hidden = 32, .embedding = 16, .spelling = 0, .word_dropout = 0, .rate = 1e-2}
                  : defaults_for(sizes[0]);
    if (vectors_.size > 0) defaults.embedding = vectors_.size;
    use_defaults(defaults);

    std::vector<std::size_t> order = Random(settings().seed).permutation(text->sentences());
    std::vector<Passage> parts[3];
    for (std::size_t part = 0, first = 0; part < 3; first += sizes[part++]) {
      const auto sentences = std::span(order).subspan(first, sizes[part]);
      std::sort(sentences.begin(), sentences.end());
      parts[part] = passages_of(*text, sentences);
    }
    learn(*text, parts[0]);

    const auto train = sentences(text, std::move(parts[0]));
    train->set_word_dropout(settings().word_dropout);
    const auto other = [&](const std::string& file, std::vector<Passage>& part) -> std::shared_ptr<Dataset> {
      if (!file.empty()) return read(file, job.reading);
      return part.empty() ? nullptr : sentences(text, std::move(part));
    };
    return {train, other(job.valid, parts[1]), other(job.test, parts[2])};
  }

  Json state() const override {
    return Json()
        .set("tags", tags_.words())
        .set("tag_counts", tag_counts_)
        .set("words", words_.words())
        .set("usual_tags", usual_tags_);
  }

  void restore(const Json& state) override {
    tags_ = Vocabulary(state["tags"].as<std::vector<std::string>>());
    tag_counts_ = state["tag_counts"].as<std::vector<double>>();
    words_ = Vocabulary(state["words"].as<std::vector<std::string>>());
    usual_tags_ = state["usual_tags"].as<std::vector<int>>();
    const auto is_tag = [&](int tag) { return tag >= 0 && tag < tags_.size(); };
    if (std::ssize(tag_counts_) != tags_.size() || std::ssize(usual_tags_) != words_.size() + 1 ||
        !std::all_of(usual_tags_.begin(), usual_tags_.end(), is_tag)) {
      throw DataError("its words and tags don't agree");
    }
  }

  void build(Model& model) override {
    const Embedding::Options embedding{.symbols = words_.size() + 1, .width = settings().embedding};
    int width = embedding.width;
    if (settings().spelling > 0) {
      auto& inputs = model.add<Concat>();
      inputs.set_name("inputs");
      Sequential& words = inputs.branch();
      words.set_name("words");
      embedding_ = &words.add<Embedding>(embedding).set_name("embedding");
      Sequential& letters = inputs.branch();
      letters.set_name("letters");
      letters.add<Input>({"letters"});
      letters.add<Spelling>({.hidden = settings().spelling}).set_name("spelling");
      width += 2 * settings().spelling;
    } else {
      embedding_ = &model.add<Embedding>(embedding).set_name("embedding");
    }
    add_dropout(model);
    width = add_recurrent(model, width).output();
    model.add<Linear>({width, tags_.size()}).set_name("head");
    if (settings().crf) {
      crf_ = &model.add<Crf>({tags_.size(), tags_.words()});
      crf_->set_name("head_crf");
    }
  }

  void initialise(const Model& model) override {
    copy_vectors(std::exchange(vectors_, {}), words_, 1, *embedding_, model.context());
  }

  std::shared_ptr<Loss> loss() override {
    return settings().crf ? std::make_shared<CrfLoss>(*crf_) : cross_entropy(tags_.words(), tag_counts_);
  }

  Goal goal() const override {
    const std::string metric = marks_entities(tags_.words()) ? "f1" : "accuracy";
    return {metric, true, "naive_" + metric, "giving each word its most frequent tag"};
  }

  std::shared_ptr<Dataset> read(const std::string& file, const DataOptions& options) override {
    auto all = all_sentences(read_file(file, options, Labels::required));
    std::string unknown;
    for (const std::string& tag : all->text().tags.words()) {
      if (tags_.find(tag) == Vocabulary::absent && unknown.size() < 100) unknown += concat(' ', tag);
    }
    if (!unknown.empty())
      warn({concat(file, " has tags that training lacks, which count as wrong:", unknown)});
    if (const auto names = all->text().tags.words();
        std::all_of(names.begin(), names.end(), [&](const auto& tag) { return tags_.find(tag) < 0; })) {
      throw DataError(file + " has none of the model's tags; name the tags' column with --target");
    }
    return all;
  }

  Metrics score(Trainer& trainer, Dataset& data, Figures* figures) override {
    const auto& all = dynamic_cast<const Sentences&>(data);
    Scores model{Confusion(tags_.words())};
    Scores naive{Confusion(tags_.words())};
    std::size_t example = 0;
    std::vector<int> usual;
    const Totals totals =
        evaluate(trainer, data, [&](std::size_t, const Batch& batch, const Evaluation& result) {
          for (int b = 0; b < batch.size(); ++b, ++example) {
            const Passage& passage = all.passage(example);
            usual.clear();
            for (auto place = passage.first; place < passage.end; ++place)
              usual.push_back(usual_tags_[all.word(place)]);
            add(naive, all, passage, usual);
            add(model, all, passage, decode(result.output, b, all.steps(example)));
          }
        });

    Metrics metrics{{"loss", totals.mean_loss()}, {"accuracy", model.tags.accuracy()}};
    if (marks_entities(tags_.words())) {
      metrics.set("f1", model.entities.f1());
      metrics.set("precision", model.entities.precision());
      metrics.set("recall", model.entities.recall());
      metrics.set("naive_f1", naive.entities.f1());
    } else {
      metrics.set("f1", model.tags.macro_f1());
    }
    metrics.set("naive_accuracy", naive.tags.accuracy());
    if (figures != nullptr) figures->confusion = std::move(model.tags);
    return metrics;
  }

  void predict(const Model& model, const std::string& file, const DataOptions& options,
               Predictions& out) override {
    const auto all = all_sentences(read_file(file, options, Labels::optional));
    out.start({"word", "tag"}, Predictions::Style::columns);
    const std::size_t batches = all->start({.batch_size = settings().batch});
    for (std::size_t index = 0, example = 0; index < batches; ++index) {
      const Batch batch = all->batch(index);
      const Tensor output = model.predict(batch);
      for (int b = 0; b < batch.size(); ++b, ++example) {
        std::size_t place = all->passage(example).first;
        for (const int tag : decode(output, b, all->steps(example))) {
          out.row({all->text().words[all->text().word_ids[place++]], tags_[tag]});
        }
        if (all->passage(example).ends_sentence) out.end_sequence();
      }
    }
  }

 private:
  struct Scores {
    Confusion tags;
    EntityCounts entities;
  };

  /// The tags of sequence `b` in an output [steps, batch, tags].
  std::vector<int> decode(const Tensor& output, int b, int steps) const {
    std::vector<int> guesses(steps);
    for (int t = 0; t < steps; ++t) {
      const float* scores = output.data() + (t * output.shape()[1] + b) * tags_.size();
      guesses[t] = std::max_element(scores, scores + tags_.size()) - scores;
    }
    return guesses;
  }

  void add(Scores& scores, const Sentences& all, const Passage& passage,
           const std::vector<int>& guesses) const {
    std::vector<std::string_view> truth;
    std::vector<std::string_view> guess;
    for (std::size_t t = 0; t < guesses.size(); ++t) {
      scores.tags.add(all.tag(passage.first + t), guesses[t]);
      truth.push_back(all.text().tags[all.text().tag_ids[passage.first + t]]);
      guess.push_back(tags_[guesses[t]]);
    }
    scores.entities.add(truth, guess);
  }

  std::shared_ptr<const TaggedText> read_file(const std::string& file, const DataOptions& options,
                                              Labels labels) const {
    auto text = std::make_shared<const TaggedText>(read_tagged(file, options, labels));
    warn(text->warnings);
    const auto too_long = [](std::uint32_t first, std::uint32_t end) {
      return end - first > longest_passage;
    };
    if (std::adjacent_find(text->starts.begin(), text->starts.end(), too_long) != text->starts.end()) {
      warn({concat(file, " has sentences of more than ", longest_passage,
                   " words, which are taken in pieces")});
    }
    return text;
  }

  std::shared_ptr<Sentences> sentences(std::shared_ptr<const TaggedText> text,
                                       std::vector<Passage> passages) const {
    return std::make_shared<Sentences>(std::move(text), std::move(passages), words_, tags_,
                                       settings().spelling > 0);
  }

  std::shared_ptr<Sentences> all_sentences(const std::shared_ptr<const TaggedText>& text) const {
    std::vector<std::size_t> all(text->sentences());
    std::iota(all.begin(), all.end(), std::size_t{0});
    return sentences(text, passages_of(*text, all));
  }

  /// A restored model's words keep their ids, and its tags too unless the text has new ones.
  void learn(const TaggedText& text, const std::vector<Passage>& passages) {
    const auto for_each_word = [&](const auto& visit) {
      for (const Passage& passage : passages) {
        for (auto place = passage.first; place < passage.end; ++place) {
          visit(text.words[text.word_ids[place]], text.tags[text.tag_ids[place]]);
        }
      }
    };
    bool new_tags = false;
    for_each_word([&](std::string_view word, std::string_view tag) {
      words_.add(word);
      new_tags = new_tags || tags_.find(tag) == Vocabulary::absent;
    });
    if (vectors_.size > 0) {
      int found = 0;
      for (int id = 0; id < words_.size(); ++id) found += find_word(vectors_.words, words_[id]) >= 0 ? 1 : 0;
      context().log(2 * found < words_.size() ? LogLevel::warning : LogLevel::info,
                    concat(settings().vectors, " has vectors for ", found, " of the ", words_.size(),
                           " training words"));
      add_common_words(vectors_, words_);
    }
    if (new_tags) {
      tags_ = {};
      for_each_word([&](std::string_view /*word*/, std::string_view tag) { tags_.add(tag); });
    }
    if (tags_.size() > max_tags) {
      throw DataError(concat("the training data has ", tags_.size(), " different tags, and the limit is ",
                             max_tags, "; name the tags' column with --target"));
    }

    tag_counts_.assign(tags_.size(), 0);
    std::map<std::pair<int, int>, int> pair_counts;
    for_each_word([&](std::string_view word, std::string_view tag) {
      ++tag_counts_[tags_.find(tag)];
      ++pair_counts[{words_.find(word) + 1, tags_.find(tag)}];
    });
    usual_tags_.assign(words_.size() + 1,
                       std::max_element(tag_counts_.begin(), tag_counts_.end()) - tag_counts_.begin());
    std::vector<int> most(usual_tags_.size());
    for (const auto& [pair, count] : pair_counts) {
      if (count <= most[pair.first]) continue;
      most[pair.first] = count;
      usual_tags_[pair.first] = pair.second;
    }
  }

  Vocabulary words_;  // word i has row i + 1 of the embedding; row 0 is for all others
  Vocabulary tags_;
  std::vector<double> tag_counts_;
  std::vector<int> usual_tags_;  // the baseline, by row of the embedding
  WordVectors vectors_;
  const Layer* embedding_ = nullptr;
  Crf* crf_ = nullptr;
};

}  // namespace

std::unique_ptr<Task> make_tag_task(Context context, Settings settings) {
  return std::make_unique<TagTask>(std::move(context), std::move(settings));
}

}  // namespace trainer::internal
