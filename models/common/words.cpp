#include <algorithm>
#include <string>
#include <utility>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/utf8.hpp>

#include "common/words.hpp"

namespace trainer::internal {

namespace {

std::string lower_case(std::string_view word) {
  std::u32string letters = detail::decode_utf8(word);
  for (char32_t& c : letters) c = c < 0x100 ? detail::to_lower(c) : c;
  return detail::encode_utf8(letters);
}

}  // namespace

int find_word(const Vocabulary& words, std::string_view word) {
  const int id = words.find(word);
  return id != Vocabulary::absent ? id : words.find(lower_case(word));
}

int Words::add_vectors(const Settings& settings, const Context& context, int usual_width) {
  constexpr int max_added = 50'000;
  if (settings.vectors.empty()) return usual_width;
  vectors_ = read_word_vectors(settings.vectors);
  for (const std::string& warning : vectors_.warnings) context.log(LogLevel::warning, warning);
  require(settings.embedding == Settings::unset || settings.embedding == vectors_.size, settings.vectors,
          " has vectors of ", vectors_.size, " numbers; leave out --embedding, or make it that");
  int found = 0;
  for (int id = 0; id < known.size(); ++id) found += find_word(vectors_.words, known[id]) >= 0 ? 1 : 0;
  context.log(
      2 * found < known.size() ? LogLevel::warning : LogLevel::info,
      concat(settings.vectors, " has vectors for ", found, " of the ", known.size(), " training words"));
  for (int id = 0; id < std::min(vectors_.words.size(), max_added); ++id) known.add(vectors_.words[id]);
  return vectors_.size;
}

const Layer& Words::add_embedding(Sequential& layers, const Settings& settings) const {
  // From about this size on, updating every row takes longer than the rest of a step.
  constexpr int large = 30'000;
  return layers
      .add<Embedding>({.symbols = rows(), .width = settings.embedding, .sparse_updates = rows() >= large})
      .set_name("embedding");
}

void Words::initialise(const Layer& embedding, const Context& context) {
  const WordVectors vectors = std::exchange(vectors_, {});
  if (vectors.size == 0) return;
  const Tensor& weight = embedding.parameters().front().value;
  const Tensor table = context.download(weight);
  const std::size_t width = vectors.size;
  for (int id = 0; id < known.size(); ++id) {
    const int found = find_word(vectors.words, known[id]);
    if (found >= 0) std::copy_n(&vectors.values[found * width], width, table.slice(id + 1, 1).data());
  }
  context.copy(table, weight);
}

std::vector<float> word_dropout(std::span<const double> counts, const Settings& settings) {
  const double weight = settings.word_dropout;
  if (weight == 0) return {};
  return transformed(counts, [&](double count) { return static_cast<float>(weight / (weight + count)); });
}

}  // namespace trainer::internal
