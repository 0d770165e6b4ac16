#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/task_kind.hpp>
#include <trainer/detail/utf8.hpp>
#include <trainer/layers.hpp>
#include <trainer/text_data.hpp>

#include "common/splits.hpp"
#include "common/task.hpp"
#include "lm/characters.hpp"

namespace trainer::internal {
namespace {

using Ids = std::vector<std::int32_t>;

/// Predicts each character from those before it. Id 0 stands for characters that training never saw.
class LanguageTask final : public Task {
 public:
  using Task::Task;

  Parts prepare(const TrainJob& job) override {
    require(!bidirectional(), "a language model can't be ", settings().model,
            ": its reverse direction would ",
            "read the very characters that it is to predict; use --model lstm or gru");
    if (job.reading.window != 0) window_ = job.reading.window;
    require_range("--window", window_, 1, longest_window);
    const std::string text = read_file(job.data, job.reading);
    const auto sizes = split_sizes(job, count_characters(text), {0.1, 0}, "characters");
    const bool small = sizes[0] < 300'000;
    use_defaults({.model = "lstm",
                  .layers = 2,
                  .hidden = small ? 256 : 512,
                  .embedding = small ? 64 : 128,
                  .dropout = 0.3,
                  .epochs = 15,
                  .batch = static_cast<int>(std::clamp<std::size_t>(sizes[0] / 5000, 4, 64)),
                  .rate = 3e-3,
                  .schedule = "cosine",
                  .warmup = 0.2});

    std::string_view rest = text;
    const std::string_view first = take_characters(rest, sizes[0]);
    if (!restored()) alphabet_ = Alphabet(first);
    Parts parts{streams(first, "the training part")};
    counts_ = static_cast<const TextStreams&>(*parts.train.data).counts();
    if (sizes[1] > 0) parts.valid = streams(take_characters(rest, sizes[1]), "the validation part");
    if (sizes[2] > 0) parts.test = streams(take_characters(rest, sizes[2]), "the test part");
    return with_files(std::move(parts), job);
  }

  Json state() const override {
    return Json().set("alphabet", alphabet_.text()).set("counts", counts_).set("window", window_);
  }

  void restore(const Json& state) override {
    alphabet_ = Alphabet(state["alphabet"].as<std::string>());
    counts_ = state["counts"].as<std::vector<double>>();
    window_ = state["window"].as<int>();
    require<DataError>(
        symbols() >= 2 && std::ssize(counts_) == symbols() && window_ >= 1 && window_ <= longest_window,
        "its alphabet, counts and window don't agree");
  }

  void build(Model& model) override {
    embedding = &model.add<Embedding>({.symbols = symbols(), .width = settings().embedding, .deviation = 1})
                     .set_name("embedding");
    add_head(model, add_recurrent(model.layers(), settings().embedding, settings().batch).output(),
             symbols());
  }

  std::shared_ptr<Loss> loss() override { return std::make_shared<CrossEntropy>(); }

  Goal goal() const override {
    return {"loss", false, "naive_loss", "guessing by each character's frequency"};
  }

  Part read(const Source& source) override {
    return streams(read_file(source.name, source.options), source.name);
  }

  Metrics score(Trainer& trainer, TextStreams& data) const {
    const Totals totals = evaluate(trainer, data);
    const std::vector<double>& seen = data.counts();
    const double all = std::accumulate(counts_.begin(), counts_.end(), 0.0) + symbols();
    double naive = 0;
    for (int id = 0; id < symbols(); ++id) naive -= seen[id] * std::log((counts_[id] + 1) / all);
    return {{"loss", totals.mean_loss()},
            {"accuracy", totals.accuracy()},
            {"bits_per_character", totals.mean_loss() / std::numbers::ln2},
            {"naive_loss", naive / totals.count}};
  }

  /// For each line on its own: how surprising it is, and the character most likely to follow.
  void predict(const Model& model, const Source& source, Predictions& out) override {
    const std::string text = source.samples.empty() ? read_file(source.name, source.options) : "";
    out.start({.keys = {{"text"}}, .label = "next", .values = {{"loss"}}, .label_last = true});
    std::size_t lines = 0;
    const auto score_line = [&](std::string_view line) {
      const Ids ids = from_line_start(line);
      double loss = 0;
      const std::string next = label_of(feed(model, ids, true, &loss));
      out.row(lines++, std::array{Json(line)}, next,
              std::array<double, 1>{static_cast<float>(loss / (ids.size() - 1))});
    };
    for (const Sample& sample : source.samples) {
      require(sample.values.empty() && sample.words.empty(), "a language model takes Sample::text");
      score_line(sample.text);
    }
    for (std::size_t first = 0, end = 0; first < text.size(); first = end + 1) {
      end = std::min(text.find('\n', first), text.size());
      score_line(std::string_view(text).substr(first, end - first));
    }
  }

  std::vector<std::string> outputs() const override { return {"loss"}; }
  Ids ids_of(std::string_view text, bool at_start) const override {
    require(detail::valid_utf8(text) == text, "the text is not UTF-8; a stream takes only whole characters");
    return at_start ? from_line_start(text) : alphabet_.encode(text);
  }
  std::string label_of(std::span<const float> scores) const override {
    return alphabet_.decode(likeliest_known(scores));
  }

  void generate(const Model& model, const GenerateOptions& options,
                const std::function<void(std::string_view)>& write) override {
    require(options.length >= 0, "--length must be 0 or more, not ", options.length);
    require(std::isfinite(options.temperature) && options.temperature >= 0,
            "--temperature must be 0 or more, not ", options.temperature);
    Ids ids = from_line_start(options.prompt);
    warn_if(std::count(ids.begin(), ids.end(), 0) > 0, "the prompt has characters that training never saw");
    Random random(options.seed);
    for (int written = 0; written < options.length; ++written) {
      std::vector<float> scores = feed(model, ids, written == 0, nullptr);
      // The largest of the scores plus Gumbel noise is a draw from their softmax.
      for (float& score : scores) {
        score -=
            static_cast<float>(options.temperature * std::log(-std::log(std::max(random.uniform(), 1e-300))));
      }
      ids = {likeliest_known(scores)};
      write(alphabet_.decode(ids[0]));
    }
  }

 private:
  static constexpr int longest_window = 65'536;

  int symbols() const { return alphabet_.symbols(); }
  static int likeliest_known(std::span<const float> scores) { return 1 + likeliest(scores.subspan(1)); }

  std::string read_file(const std::string& file, const DataOptions& options) const {
    PlainText plain = read_text(file, options);
    warn(plain.warnings);
    return std::move(plain.text);
  }

  /// After a line break, or in a text without any, after its most frequent character.
  Ids from_line_start(std::string_view text) const {
    Ids ids = alphabet_.encode(concat('\n', text));
    if (ids[0] == 0) ids[0] = std::max_element(counts_.begin() + 1, counts_.end()) - counts_.begin();
    return ids;
  }

  Part streams(std::string_view text, const std::string& name) const {
    if (count_characters(text) < 2)
      throw DataError(name + " has fewer than 2 characters; give a longer text");
    auto all = std::make_shared<TextStreams>(text, alphabet_, window_);
    const auto unknown = static_cast<std::int64_t>(all->counts()[0]);
    warn_if(unknown > 0, name, " has ", unknown,
            " characters outside the model's alphabet, which all count as one");
    return {all, [this, all](Trainer& trainer, Figures*) { return score(trainer, *all); },
            concat(count_characters(text), " characters")};
  }

  /// Reads on through `ids` and returns the scores of what comes next. Adds the loss of all but the first.
  std::vector<float> feed(const Model& model, const Ids& ids, bool restart, double* loss) const {
    Tensor output;
    for (std::int64_t first = 0; first < std::ssize(ids); first += window_) {
      const std::int64_t steps = std::min<std::int64_t>(window_, std::ssize(ids) - first);
      const std::int32_t restarts = restart && first == 0 ? 1 : 0;
      output = model.predict(
          Batch({Tensor::view(&ids[first], {steps, 1})}).set("restart", {Tensor::view(&restarts, {1})}));
      for (std::int64_t t = 0; loss != nullptr && t < steps && first + t + 1 < std::ssize(ids); ++t) {
        const auto scores = output.values().subspan(t * symbols(), symbols());
        const float top = *std::ranges::max_element(scores);
        double sum = 0;
        for (const float score : scores) sum += std::exp(score - top);
        *loss += std::log(sum) + top - scores[ids[first + t + 1]];
      }
    }
    return {output.values().end() - symbols(), output.values().end()};
  }

  Alphabet alphabet_;
  std::vector<double> counts_;
  int window_ = 100;
};

}  // namespace

const TaskType lm_task{.name = name_of(TaskKind::lm), .make = make_task<LanguageTask>, .always_embeds = true};

}  // namespace trainer::internal
