#include <algorithm>
#include <string>

#include <trainer/detail/concat.hpp>
#include <trainer/detail/utf8.hpp>

#include "common/words.hpp"

namespace trainer::internal {

namespace {

std::string lower_case(std::string_view word) {
  std::string lower;
  for (const char32_t c : detail::decode_utf8(word))
    detail::append_utf8(lower, c < 0x100 ? detail::to_lower(c) : c);
  return lower;
}

}  // namespace

int find_word(const Vocabulary& words, std::string_view word) {
  const int id = words.find(word);
  return id != Vocabulary::absent ? id : words.find(lower_case(word));
}

WordVectors read_vectors(const Settings& settings) {
  if (settings.vectors.empty()) return {};
  WordVectors vectors = read_word_vectors(settings.vectors);
  if (settings.embedding != Settings::unset && settings.embedding != vectors.size) {
    throw InvalidArgument(detail::concat(settings.vectors, " has vectors of ", vectors.size,
                                         " numbers; leave out --embedding, or make it that"));
  }
  return vectors;
}

void add_common_words(const WordVectors& vectors, Vocabulary& words) {
  constexpr int most = 50'000;
  for (int id = 0; id < std::min(vectors.words.size(), most); ++id) words.add(vectors.words[id]);
}

void copy_vectors(const WordVectors& vectors, const Vocabulary& words, int first_row, const Layer& embedding,
                  const Context& context) {
  if (vectors.size == 0) return;
  const Tensor& weight = embedding.parameters().front().value;
  const Tensor rows = context.download(weight);
  const std::size_t width = vectors.size;
  for (int id = 0; id < words.size(); ++id) {
    const int found = find_word(vectors.words, words[id]);
    if (found != Vocabulary::absent)
      std::copy_n(&vectors.values[found * width], width, rows.slice(first_row + id, 1).data());
  }
  context.copy(rows, weight);
}

}  // namespace trainer::internal
