#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include <trainer/detail/messages.hpp>
#include <trainer/layers.hpp>

#include "common/sequence_sets.hpp"
#include "common/settings.hpp"
#include "common/task.hpp"

namespace trainer::internal {

int likeliest(std::span<const float> scores) { return std::ranges::max_element(scores) - scores.begin(); }

void softmax(std::span<float> scores) {
  const float top = std::ranges::max(scores);
  float sum = 0;
  for (float& score : scores) sum += score = std::exp(score - top);
  for (float& score : scores) score /= sum;
}

bool is_of_first_release(const Json& state) {
  const auto recipe = state.find("recipe");
  require<DataError>(!recipe || recipe->as<int>() == 2, "its recipe is unknown");
  return !recipe;
}

void refuse_idle_options(const TaskType& type, const Settings& settings, const DataOptions& reading) {
  const auto refuse = [&](const char* option, bool given, bool taken, const char* tasks) {
    require(!given || taken, option, " is for --task ", tasks, ", not ", type.name);
  };
  refuse("--crf", settings.crf, type.tags_words, "tag");
  refuse("--beam", settings.beam != Settings::unset, type.decodes, "ctc");
  refuse("--convolutions", settings.convolutions > 0, type.classifies || type.regresses,
         "classify or regress");
  refuse("--loss", !settings.loss.empty(), type.forecasts || type.regresses, "forecast or regress");
  refuse("--quantiles", !settings.quantiles.empty(), type.forecasts, "forecast");
  refuse("--future", !reading.future.empty(), type.forecasts, "forecast");
  refuse("--season", reading.season != 0, type.forecasts, "forecast");
  refuse("--per-step or --per-sequence", reading.per_step.has_value(), type.classifies || type.regresses,
         "classify or regress");
  refuse("--history", !reading.history.empty(), type.forecasts, "forecast");
}

void Task::load(const Json& state) {
  follows_first_release = is_of_first_release(state);
  restore(state);
  restored_ = true;
}

void Task::warn(const std::vector<std::string>& warnings) const {
  for (const std::string& warning : warnings) context_.log(LogLevel::warning, warning);
}

void Task::use_defaults(const Settings& defaults) {
  // A task that has words or letters gives defaults for them.
  const auto warn_if_idle = [&](const char* option, bool given, double usual) {
    warn_if(given && usual == Settings::unset, option, " has no effect on this task and data");
  };
  warn_if_idle("--embedding", settings_.embedding > 0, defaults.embedding);
  warn_if_idle("--spelling", settings_.spelling > 0, defaults.spelling);
  warn_if_idle("--word-dropout", settings_.word_dropout > 0, defaults.word_dropout);
  warn_if_idle("--vectors", !settings_.vectors.empty(), defaults.word_dropout);

  // A task's rate and decay suit its own optimizer, and may be far off for one that the user chose.
  if (settings_.optimizer == "sgd") fill_unset(settings_, {.rate = 0.1, .weight_decay = 0});
  if (settings_.optimizer == "adam") fill_unset(settings_, {.weight_decay = 0});
  fill_unset(settings_, defaults);
  if (settings_.optimizer == "adamw") fill_unset(settings_, {.weight_decay = AdamW().weight_decay});
  fill_unset(settings_, common_defaults());
  check(settings_);
}

Recurrent& Task::add_recurrent(Sequential& layers, int input, int carried_sequences) const {
  const RecurrentOptions options{.input = input,
                                 .hidden = settings_.hidden,
                                 .layers = settings_.layers,
                                 .bidirectional = bidirectional(),
                                 .dropout = static_cast<float>(settings_.dropout),
                                 .dropout_per_sequence = settings_.dropout_mask == "sequence",
                                 .weight_dropout = static_cast<float>(settings_.weight_dropout),
                                 .projection = settings_.projection,
                                 .carried_sequences = carried_sequences,
                                 .orthogonal = settings_.init == "orthogonal"};
  Recurrent& layer = settings_.model.ends_with("gru") ? static_cast<Recurrent&>(layers.add<Gru>(options))
                                                      : layers.add<Lstm>(options);
  layer.set_name("recurrent");
  return layer;
}

void Task::add_head(Model& model, int input, int output, bool per_step) {
  outputs_per_step_ = per_step ? output : 0;
  heads = {&model.add<Linear>({input, output}).set_name("head")};
}

void Task::add_dropout(Model& model) const {
  if (settings_.dropout == 0) return;
  model.add<Dropout>({static_cast<float>(settings_.dropout), settings_.dropout_mask == "sequence"});
}

std::shared_ptr<Loss> Task::cross_entropy(const std::vector<std::string>& labels,
                                          const std::vector<double>& counts) const {
  weighs_classes_ = true;
  std::vector<float> weights(settings_.class_weights.empty() ? 0 : labels.size(), 1);
  for (const std::string& item : settings_.class_weights) {
    if (item == "balanced") {
      const double mean = std::accumulate(counts.begin(), counts.end(), 0.0) / labels.size();
      for (std::size_t i = 0; i < labels.size(); ++i) weights[i] = mean / std::max(counts.at(i), 1.0);
      continue;
    }
    const std::size_t sign = item.rfind('=');
    const char* const end = item.data() + item.size();
    float weight = NAN;
    require(sign != std::string::npos && std::from_chars(item.data() + sign + 1, end, weight).ptr == end &&
                weight > 0 && std::isfinite(weight),
            "--class-weights takes \"balanced\", or LABEL=WEIGHT with a weight above 0, not \"", item, '"');
    const std::string name = item.substr(0, sign);
    const auto label = std::ranges::find(labels, name);
    require(label != labels.end(), "--class-weights names \"", name,
            "\", which is no label of the training data");
    weights[label - labels.begin()] = weight;
  }
  return std::make_shared<CrossEntropy>(CrossEntropy::Options{std::move(weights)});
}

Parts Task::with_files(Parts parts, const TrainJob& job) {
  if (!job.valid.empty()) parts.valid = read({job.valid, job.reading});
  if (!job.test.empty()) parts.test = read({job.test, job.reading});
  return parts;
}

/// A batch's whole output comes to the host, where long sequences with many classes would dwarf all else.
int Task::scoring_batch(const Dataset& data) const {
  const auto* examples = dynamic_cast<const Examples*>(&data);
  int longest = 0;
  for (std::size_t i = 0; examples != nullptr && i < examples->size(); ++i)
    longest = std::max(longest, examples->steps(i));
  const std::size_t limit = context_.options().memory_limit;
  const std::size_t room = limit > 0 ? std::min<std::size_t>(limit / 4, 256 << 20) : 256 << 20;
  const std::size_t bytes = std::max<std::size_t>(sizeof(float) * longest * outputs_per_step_, 1);
  return static_cast<int>(std::clamp<std::size_t>(room / bytes, 1, settings_.batch));
}

void Task::run(Dataset& data, const std::function<Tensor(std::size_t)>& output_of, const Look& look) const {
  const auto heed_cancel = [&] {
    if (cancel != nullptr && cancel->load()) throw Cancelled();
  };
  const auto* chunks = dynamic_cast<const Chunks*>(&data);
  const std::size_t batches = data.start({.batch_size = scoring_batch(data)});
  for (std::size_t index = 0, example = 0; index < batches; ++index) {
    heed_cancel();
    const Tensor output = output_of(index);
    if (!look) continue;
    auto pieces = chunks != nullptr ? chunks->pieces(index) : std::vector<InMemoryDataset::Piece>();
    for (int place = 0; place < output.shape()[1]; ++place) {
      if (chunks == nullptr)
        pieces.push_back({example + place, 0, dynamic_cast<Examples&>(data).steps(example + place)});
      const auto [own, first, count] = pieces[place];
      heed_cancel();  // decoding with a wide beam takes long
      if (chunks == nullptr || count > 0)
        look({own, first, std::min<int>(count, output.shape()[0]), &output, place});
    }
    example += output.shape()[1];
  }
}

Totals Task::evaluate(Trainer& trainer, Dataset& data, const Look& look) const {
  Totals sum;
  const auto output_of = [&](std::size_t index) {
    const auto [totals, output, losses] = trainer.evaluate(data.deferred_batch(index));
    sum = {sum.loss + totals.loss, sum.count + totals.count, sum.correct + totals.correct};
    return output;
  };
  run(data, output_of, look);
  return sum;
}

void Task::infer(const Model& model, Dataset& data, const Look& look) const {
  run(data, [&](std::size_t index) { return model.predict(data.deferred_batch(index)); }, look);
}

}  // namespace trainer::internal
