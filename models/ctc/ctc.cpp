#include <algorithm>
#include <utility>

#include <trainer/ctc.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/detail/task_kind.hpp>
#include <trainer/detail/utf8.hpp>

#include "common/sequence_task.hpp"

namespace trainer::internal {
namespace {

constexpr int max_characters = 20'000;

/// Recordings of 3 to 10 letters. Each letter is a noisy glide between two points of its own that lasts 2 to
/// 6 steps, and may be followed by silence, so nothing in a transcript tells where its letters are.
SequenceData generate_recordings(int count, std::uint64_t seed) {
  constexpr int features = 12;
  constexpr std::size_t letters = 10;
  constexpr double noise = 0.5;
  Random random(seed, 1);
  std::vector<double> points(2 * letters * features);
  for (double& coordinate : points) coordinate = random.normal();

  SequenceData data;
  for (int feature = 1; feature <= features; ++feature) data.inputs.columns.push_back({concat(feature)});
  for (int recording = 0; recording < count; ++recording) {
    std::string transcript(3 + random.below(8), 'a');
    for (char& letter : transcript) {
      const std::size_t which = random.below(letters);
      letter = static_cast<char>('a' + which);
      const double* from = &points[2 * which * features];
      const std::size_t sounding = 2 + random.below(5);
      for (std::size_t step = 0, end = sounding + random.below(3); step < end; ++step) {
        const double way = static_cast<double>(step) / static_cast<double>(sounding - 1);
        for (int i = 0; i < features; ++i) {
          const double sound = step < sounding ? (1 - way) * from[i] + way * from[features + i] : 0;
          data.inputs.values.push_back(static_cast<float>(sound + noise * random.normal()));
        }
      }
    }
    data.starts.push_back(static_cast<std::uint32_t>(data.inputs.rows()));
    data.label_ids.push_back(data.labels.add(transcript));
  }
  return data;
}

std::vector<std::string> characters_of(std::string_view text) {
  return transformed(detail::decode_utf8(text), [](char32_t c) { return detail::encode_utf8({&c, 1}); });
}

/// One for each label, and one for a blank between equal neighbours.
std::size_t steps_needed(const Transcript& labels) {
  std::size_t steps = labels.size();
  for (std::size_t i = 1; i < labels.size(); ++i) steps += labels[i] == labels[i - 1] ? 1 : 0;
  return steps;
}

/// A text for each sequence of numbers, with no alignment given. Character i of the alphabet is class i + 1.
class CtcTask final : public SequenceTask {
 public:
  using SequenceTask::SequenceTask;

  Parts prepare(const TrainJob& job) override {
    const bool generated = job.data.empty();
    const std::string name = generated ? "the generated data" : job.data.string();
    SequenceData data = generated
                            ? generate_recordings(1500, settings().seed)
                            : read_file({job.data, job.reading}, name_of(TaskKind::ctc), Labels::required);
    // Transcripts are no classes to stratify by.
    std::vector<std::int32_t> transcripts = std::exchange(data.label_ids, {});
    const auto parts = split_sequences(data, job, settings().seed);
    data.label_ids = std::move(transcripts);
    encode_training_file(data, rows_of(data, parts[0]), name);
    learn_alphabet(data, parts[0], name);
    use_defaults({.layers = generated ? 1 : 2,
                  .hidden = generated ? 48 : 128,
                  .dropout = 0.1,
                  .epochs = epochs_for(1000, parts[0].size(), 16, 12, 200),
                  .batch = 16,
                  .rate = generated ? 1e-2 : 3e-3,
                  .schedule = "cosine",
                  .beam = 1});
    const FeatureTables tables(preprocessing(), data);
    const auto part = [&](int index) {
      return parts[index].empty() ? Part() : recordings(data, tables, parts[index], name);
    };
    return with_files({part(0), part(1), part(2)}, job);
  }

  Json state() const override {
    return Json().set("alphabet", alphabet_.words()).set("usual", usual_).set("input", encoder.state());
  }

  void restore(const Json& state) override {
    alphabet_ = Vocabulary(state["alphabet"].as<std::vector<std::string>>());
    usual_ = state["usual"].as<std::string>();
    encoder = InputEncoder(state["input"]);
    require<DataError>(!alphabet_.empty(), "its alphabet is empty");
  }

  Preprocessing preprocessing() const override {
    return encoder.preprocessing({Features::numbers, Features::categories});
  }

  void build(Model& model) override {
    add_head(model, add_recurrent(model.layers(), input_width()).output(), alphabet_.size() + 1);
  }

  std::shared_ptr<Loss> loss() override { return std::make_shared<CtcLoss>(); }

  Goal goal() const override {
    return {"error_rate", false, "naive_error_rate", "always giving the most frequent transcript"};
  }

  Part read(const Source& source) override {
    const SequenceData data = read_encoded(source, Labels::required, name_of(TaskKind::ctc));
    return recordings(data, {preprocessing(), data}, indices(data.sequences()), source.name);
  }

  Metrics score(Trainer& trainer, Dataset& all, const std::vector<Transcript>& truths) const {
    std::vector<Transcript> guesses;
    const Totals totals =
        evaluate(trainer, all, [&](const Output& output) { guesses.push_back(decode(output)); });
    double right = 0;
    for (std::size_t i = 0; i < truths.size(); ++i) right += truths[i] == guesses[i] ? 1 : 0;
    return {{"loss", totals.mean_loss()},
            {"error_rate", label_error_rate(truths, guesses)},
            {"accuracy", right / static_cast<double>(truths.size())},
            {"naive_error_rate", label_error_rate(truths, std::vector(truths.size(), encode(usual_)))}};
  }

  void predict(const Model& model, const Source& source, Predictions& out) override {
    const SequenceData data = read_encoded(source, Labels::optional, name_of(TaskKind::ctc));
    WholeSequences all({preprocessing(), data});
    for (const RowRange rows : rows_of(data)) all.add(rows);
    out.start({.keys = id_names(data), .label = "transcript"});
    infer(model, all, [&](const Output& output) {
      std::string text;
      for (const std::int32_t label : decode(output)) text += alphabet_[label - 1];
      out.row(output.example, id_cells(data, output.example), text, {});
    });
  }

 private:
  Transcript decode(const Output& output) const {
    if (output.steps == 0) return {};
    const Tensor scores({output.steps, 1, alphabet_.size() + 1});
    for (int step = 0; step < output.steps; ++step)
      std::ranges::copy(output[step], scores.slice(step, 1).data());
    return ctc_decode({scores}, std::max(settings().beam, 1)).front();
  }

  Transcript encode(std::string_view text) const {
    return transformed(characters_of(text), [&](const std::string& c) { return alphabet_.find(c) + 1; });
  }

  static std::string_view transcript_of(const SequenceData& data, std::size_t sequence,
                                        const std::string& file) {
    require<DataError>(data.label_ids[sequence] != SequenceData::no_label, file, ": sequence ", sequence + 1,
                       " has no transcript; give an array of strings");
    return data.labels[data.label_ids[sequence]];
  }

  /// A restored model's alphabet stays in front, and new characters follow it.
  void learn_alphabet(const SequenceData& data, const std::vector<std::size_t>& training,
                      const std::string& file) {
    std::vector<int> counts(data.labels.size());
    for (const std::size_t sequence : training) {
      for (const std::string& character : characters_of(transcript_of(data, sequence, file)))
        alphabet_.add(character);
      ++counts[data.label_ids[sequence]];
    }
    require<DataError>(!alphabet_.empty() && alphabet_.size() <= max_characters, "CTC needs 1 to ",
                       max_characters, " different characters, and the training part of ", file, " has ",
                       alphabet_.size(), "; name the transcripts with --target");
    usual_ = data.labels[static_cast<int>(std::ranges::max_element(counts) - counts.begin())];
  }

  Part recordings(const SequenceData& data, const FeatureTables& tables,
                  const std::vector<std::size_t>& sequences, const std::string& file) const {
    const auto all = std::make_shared<WholeSequences>(tables);
    std::vector<Transcript> truths;  // with 0, which decoding never gives, for a character the model lacks
    std::size_t unknown = 0;
    std::size_t too_short = 0;
    for (const std::size_t sequence : sequences) {
      Transcript known = truths.emplace_back(encode(transcript_of(data, sequence, file)));
      unknown += std::erase(known, 0);
      too_short += data.length(sequence) < std::max<std::size_t>(steps_needed(known), 1) ? 1 : 0;
      all->add(rows_of(data, sequence), Tensor({std::ssize(known)}, known));
    }
    require<DataError>(too_short != sequences.size(), file,
                       ": no sequence has as many steps as its transcript needs; the features must be "
                       "[sequences, steps, features], with a step or more for each character");
    warn_if(too_short > 0, file, ": ", too_short,
            " sequences have too few steps for their transcripts, and are left out of the loss");
    warn_if(unknown > 0, file, ": ", unknown, " characters are new to the model, and count as errors");
    return {all, [=, this](Trainer& trainer, Figures*) { return score(trainer, *all, truths); },
            concat(sequences.size(), " recordings")};
  }

  Vocabulary alphabet_;
  std::string usual_;  // the baseline
};

}  // namespace

const TaskType ctc_task{
    .name = name_of(TaskKind::ctc), .make = make_task<CtcTask>, .has_built_in_data = true, .decodes = true};

}  // namespace trainer::internal
