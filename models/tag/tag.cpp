#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include <trainer/crf.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/detail/task_kind.hpp>
#include <trainer/layers.hpp>

#include "common/sorted_batches.hpp"
#include "common/splits.hpp"
#include "common/task.hpp"
#include "tag/entities.hpp"
#include "tag/sentences.hpp"

namespace trainer::internal {
namespace {

constexpr int max_tags = 10'000;
/// From here on, padding costs a GPU more than the steps of the longest sentence do.
constexpr int least_sorted_batch = 128;

/// The epochs that make about 1,800 steps, within limits.
int epochs_for(std::size_t sentences, std::size_t batch) {
  return static_cast<int>(std::clamp<std::size_t>(1800 * batch / sentences, 12, 40));
}

Settings defaults_for(std::size_t sentences) {
  const int batch = sentences < 2000 ? 16 : 32;
  return {.layers = 2,
          .hidden = 128,
          .embedding = 64,
          .spelling = 64,
          .dropout = 0.4,
          .word_dropout = 1,
          .epochs = epochs_for(sentences, batch),
          .batch = batch,
          .rate = 4e-3,
          .schedule = "cosine",
          .warmup = 0.5};
}

std::shared_ptr<const TaggedText> text_of(std::span<const Sample> samples) {
  auto text = std::make_shared<TaggedText>();
  for (const Sample& sample : samples) {
    require(sample.values.empty() && sample.text.empty(), "a tagger takes Sample::words");
    for (const std::string& word : sample.words) text->word_ids.push_back(text->words.add(word));
    text->starts.push_back(text->word_ids.size());
  }
  return text;
}

/// A tag for each word of a sentence, from the word's vector and its spelling.
class TagTask final : public Task {
 public:
  using Task::Task;

  Parts prepare(const TrainJob& job) override {
    const bool generated = job.data.empty();
    const auto text = generated
                          ? std::make_shared<const TaggedText>(generate_tagged_text(384, settings().seed))
                          : read_file(job.data, job.reading, Labels::required);
    const double held_out = generated ? 1.0 / 6 : 0.1;
    const auto sizes = split_sizes(job, text->sentences(), {held_out, held_out}, "sentences");
    Settings defaults =
        generated ? Settings{.hidden = 32, .embedding = 16, .spelling = 0, .word_dropout = 0, .rate = 1e-2}
                  : defaults_for(sizes[0]);
    std::vector<std::size_t> order = Random(settings().seed).permutation(text->sentences());
    std::vector<Passage> parts[3];
    for (std::size_t part = 0, first = 0; part < 3; first += sizes[part++]) {
      const auto sentences = std::span(order).subspan(first, sizes[part]);
      std::ranges::sort(sentences);
      parts[part] = passages_of(*text, sentences);
    }
    const std::vector<double> counts = learn(*text, parts[0], defaults.embedding);
    sorts_ = settings().batch >= least_sorted_batch && !follows_first_release;
    if (sorts_) defaults.epochs = epochs_for(sizes[0], settings().batch);
    use_defaults(defaults);
    iob1_ = settings().crf && !follows_first_release && opens_entities_inside(*text);
    const std::optional<RowTable> spelled = spellings(*text);
    const auto sentences = [&](int index) {
      return std::make_shared<Sentences>(text, std::move(parts[index]), words_, tags_, spelled);
    };
    const auto train = sentences(0);
    train->hiding = word_dropout(counts, settings());
    Parts all{part(train), part(sentences(1)), part(sentences(2))};
    if (sorts_) all.train.data = std::make_shared<SortedBatches>(train);
    return with_files(std::move(all), job);
  }

  Json state() const override {
    Json state = Json()
                     .set("tags", tags_.words())
                     .set("tag_counts", tag_counts_)
                     .set("words", words_.known.words())
                     .set("usual_tags", usual_tags_);
    return iob1_ || sorts_ ? marked(state.set("iob1", iob1_)) : state;
  }
  bool needs_second_format() const override { return iob1_; }

  void restore(const Json& state) override {
    tags_ = Vocabulary(state["tags"].as<std::vector<std::string>>());
    tag_counts_ = state["tag_counts"].as<std::vector<double>>();
    words_.known = Vocabulary(state["words"].as<std::vector<std::string>>());
    usual_tags_ = state["usual_tags"].as<std::vector<int>>();
    iob1_ = !follows_first_release && state["iob1"].as<bool>();
    // A state is unmarked also where it has no use for the mark, so --from must not take it for an old one.
    follows_first_release = false;
    const auto is_tag = [&](int tag) { return tag >= 0 && tag < tags_.size(); };
    require<DataError>(std::ssize(tag_counts_) == tags_.size() && std::ssize(usual_tags_) == words_.rows() &&
                           std::ranges::all_of(usual_tags_, is_tag),
                       "its words and tags don't agree");
  }

  void build(Model& model) override {
    int width = settings().embedding;
    if (settings().spelling > 0) {
      auto& inputs = model.add<Concat>();
      inputs.set_name("inputs");
      Sequential& words = inputs.branch();
      words.set_name("words");
      embedding = &words_.add_embedding(words, settings());
      Sequential& letters = inputs.branch();
      letters.set_name("letters");
      letters.add<Input>({"letters"});
      letters.add<Spelling>({.hidden = settings().spelling}).set_name("spelling");
      width += 2 * settings().spelling;
    } else {
      embedding = &words_.add_embedding(model.layers(), settings());
    }
    add_dropout(model);
    add_head(model, add_recurrent(model.layers(), width).output(), tags_.size());
    if (settings().crf) {
      // Given the tags' names, a CRF keeps to valid BIO, which IOB1 is not.
      crf_ = &model.add<Crf>({tags_.size(), iob1_ ? std::vector<std::string>() : tags_.words()});
      heads.push_back(&crf_->set_name("head_crf"));
    }
  }

  void initialise(const Model& model) override { words_.initialise(*embedding, model.context()); }

  std::shared_ptr<Loss> loss() override {
    return settings().crf ? std::make_shared<CrfLoss>(*crf_) : cross_entropy(tags_.words(), tag_counts_);
  }

  Goal goal() const override {
    const std::string metric = marks_entities(tags_.words()) ? "f1" : "accuracy";
    return {metric, true, "naive_" + metric, "giving each word its most frequent tag"};
  }

  Part read(const Source& source) override {
    const std::string& file = source.name;
    auto all = all_sentences(read_file(file, source.options, Labels::required));
    std::string unknown;
    for (const std::string& tag : all->text().tags.words()) {
      if (tags_.find(tag) == Vocabulary::absent && unknown.size() < 100) unknown += concat(' ', tag);
    }
    warn_if(!unknown.empty(), file, " has tags that training lacks, which count as wrong:", unknown);
    const auto is_known = [&](const std::string& tag) { return tags_.find(tag) >= 0; };
    require<DataError>(std::ranges::any_of(all->text().tags.words(), is_known), file,
                       " has none of the model's tags; name the tags' column with --target");
    return part(all);
  }

  Metrics score(Trainer& trainer, Sentences& all, Figures* figures) const {
    Scores model{Confusion(tags_.words())};
    Scores naive{Confusion(tags_.words())};
    const Totals totals = evaluate(trainer, all, [&](const Output& output) {
      const Passage& passage = all.passage(output.example);
      add(naive, all, passage, [&](int step) { return usual_tags_[all.word(passage.first + step)]; });
      add(model, all, passage, [&](int step) { return likeliest(output[step]); });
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
    if (figures != nullptr) figures->show(std::move(model.tags));
    return metrics;
  }

  void predict(const Model& model, const Source& source, Predictions& out) override {
    const auto all =
        all_sentences(source.samples.empty() ? read_file(source.name, source.options, Labels::optional)
                                             : text_of(source.samples));
    const TaggedText& text = all->text();
    out.start({.keys = {{"word"}}, .label = "tag", .tagged = true});
    infer(model, *all, [&](const Output& output) {
      const Passage& passage = all->passage(output.example);
      const auto sentence = std::ranges::upper_bound(text.starts, passage.first) - text.starts.begin() - 1;
      for (int step = 0; step < output.steps; ++step)
        out.row(sentence, std::array{Json(text.words[text.word_ids[passage.first + step]])},
                label_of(output[step]), {});
      if (passage.ends_sentence) out.end_sequence();
    });
  }

  std::vector<std::int32_t> ids_of(std::string_view word, bool /*at_start*/) const override {
    return {words_.row(word)};
  }
  std::string label_of(std::span<const float> scores) const override {
    return std::string(tags_[likeliest(scores)]);
  }

 private:
  struct Scores {
    Confusion tags;
    Matches entities;
  };

  Part part(const std::shared_ptr<Sentences>& all) const {
    if (all->size() == 0) return {};
    return {all, [this, all](Trainer& trainer, Figures* figures) { return score(trainer, *all, figures); },
            concat(all->size(), " sentences")};
  }

  void add(Scores& scores, const Sentences& all, const Passage& passage, const auto& tag_at) const {
    std::vector<std::string_view> truth;
    std::vector<std::string_view> guess;
    for (auto place = passage.first; place < passage.end; ++place) {
      const int tag = tag_at(place - passage.first);
      scores.tags.add(all.tag(place), tag);
      truth.push_back(all.text().tags[all.text().tag_ids[place]]);
      guess.push_back(tags_[tag]);
    }
    count_entities(truth, guess, scores.entities);
  }

  std::shared_ptr<const TaggedText> read_file(const std::string& file, const DataOptions& options,
                                              Labels labels) const {
    auto text = std::make_shared<const TaggedText>(read_tagged(file, options, labels));
    warn(text->warnings);
    const auto too_long = [](std::uint32_t first, std::uint32_t end) {
      return end - first > longest_passage;
    };
    warn_if(std::ranges::adjacent_find(text->starts, too_long) != text->starts.end(), file,
            " has sentences of more than ", longest_passage, " words, which are taken in pieces");
    return text;
  }

  std::optional<RowTable> spellings(const TaggedText& text) const {
    return settings().spelling > 0 ? std::optional(spell(text.words)) : std::nullopt;
  }

  std::shared_ptr<Sentences> all_sentences(const std::shared_ptr<const TaggedText>& text) const {
    return std::make_shared<Sentences>(text, passages_of(*text, indices(text->sentences())), words_, tags_,
                                       spellings(*text));
  }

  /// A restored model's words keep their ids, and its tags too unless the text has new ones. Returns how
  /// often each row of the embedding occurs.
  std::vector<double> learn(const TaggedText& text, const std::vector<Passage>& passages, int& width) {
    const auto for_each_word = [&](const auto& visit) {
      for (const Passage& passage : passages) {
        for (auto place = passage.first; place < passage.end; ++place) {
          visit(text.words[text.word_ids[place]], text.tags[text.tag_ids[place]]);
        }
      }
    };
    bool new_tags = false;
    for_each_word([&](std::string_view word, std::string_view tag) {
      words_.known.add(word);
      new_tags = new_tags || tags_.find(tag) == Vocabulary::absent;
    });
    width = words_.add_vectors(settings(), context(), width);
    if (new_tags) {
      has_new_targets = true;
      tags_ = {};
      for_each_word([&](std::string_view /*word*/, std::string_view tag) { tags_.add(tag); });
    }
    require<DataError>(tags_.size() <= max_tags, "the training data has ", tags_.size(),
                       " different tags, and the limit is ", max_tags,
                       "; name the tags' column with --target");

    tag_counts_.assign(tags_.size(), 0);
    std::vector<double> counts(words_.rows());
    std::map<std::pair<int, int>, int> pair_counts;
    for_each_word([&](std::string_view word, std::string_view tag) {
      ++tag_counts_[tags_.find(tag)];
      ++counts[words_.row(word)];
      ++pair_counts[{words_.row(word), tags_.find(tag)}];
    });
    usual_tags_.assign(words_.rows(), std::ranges::max_element(tag_counts_) - tag_counts_.begin());
    std::vector<int> most(usual_tags_.size());
    for (const auto& [pair, count] : pair_counts) {
      if (count <= most[pair.first]) continue;
      most[pair.first] = count;
      usual_tags_[pair.first] = pair.second;
    }
    return counts;
  }

  Words words_;
  Vocabulary tags_;
  std::vector<double> tag_counts_;
  std::vector<int> usual_tags_;  // the baseline, by row of the embedding
  bool iob1_ = false;
  bool sorts_ = false;
  Crf* crf_ = nullptr;
};

}  // namespace

const TaskType tag_task{.name = name_of(TaskKind::tag),
                        .make = make_task<TagTask>,
                        .has_built_in_data = true,
                        .always_embeds = true,
                        .tags_words = true};

}  // namespace trainer::internal
