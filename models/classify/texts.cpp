#include <algorithm>

#include <trainer/detail/utf8.hpp>

#include "classify/texts.hpp"

namespace trainer::internal {

namespace {

enum class Kind { space, letter, digit, sign };

/// The lower-case or plain form of Latin, Greek and Cyrillic letters and of typographic signs.
char32_t fold(char32_t c) {
  const auto within = [&c](char32_t first, char32_t last) { return c >= first && c <= last; };
  if (within(0xFF01, 0xFF5E)) c -= 0xFEE0;  // full-width forms
  // Stored vocabularies hold all other capitals as they are.
  if (c < 0x130 || within(0x139, 0x177) || within(0x179, 0x17E) || within(0x391, 0x3AB) ||
      within(0x400, 0x42F))
    return detail::to_lower(c);
  if (within(0x2010, 0x2015)) return '-';
  if (within(0x2018, 0x201B)) return '\'';
  return within(0x201C, 0x201F) ? '"' : c;
}

Kind kind_of(char32_t c) {
  if (c <= ' ' || c == 0xA0 || (c >= 0x2000 && c <= 0x200F) || c == 0x202F || c == 0x3000) return Kind::space;
  if (c >= '0' && c <= '9') return Kind::digit;
  const bool is_thai_or_lao = c >= 0xE00 && c <= 0xEFF;
  return (c >= 'a' && c <= 'z') || (c >= 0xC0 && c < 0x2000 && !is_thai_or_lao) ? Kind::letter : Kind::sign;
}

}  // namespace

std::vector<std::string> tokenise(std::string_view text) {
  std::vector<std::string> tokens;
  Kind last = Kind::space;
  for (const char32_t character : detail::decode_utf8(text)) {
    const char32_t folded = fold(character);
    const Kind kind = kind_of(folded);
    if (kind != Kind::space && (kind != last || kind == Kind::sign)) tokens.emplace_back();
    if (kind != Kind::space) detail::append_utf8(tokens.back(), folded);
    last = kind;
  }
  for (std::string& token : tokens) {
    if (token.size() >= 3 && token[0] >= '0' && token[0] <= '9') token.assign(token.size(), '0');
  }
  return tokens;
}

std::vector<double> learn_words(const SequenceData& data, std::span<const std::size_t> texts, Words& words,
                                const std::function<void()>& add_more) {
  constexpr int max_words = 100'000;
  Vocabulary seen;
  std::vector<double> counts;
  for (const std::size_t text : texts) {
    for (const std::string& token : tokenise(data.text_of(text))) {
      const int id = seen.add(token);
      counts.resize(seen.size());
      ++counts[id];
    }
  }
  std::vector<int> order = indices(words.known.empty() ? seen.size() : 0);
  std::ranges::sort(order, {}, [&](int id) { return std::pair(-counts[id], id); });
  for (int i = 0; i < std::min<int>(order.size(), max_words); ++i) words.known.add(seen[order[i]]);
  add_more();

  std::vector<double> by_row(words.rows());
  for (int id = 0; id < seen.size(); ++id) by_row[words.row(seen[id])] += counts[id];
  return by_row;
}

Tensor word_rows(std::string_view text, const Words& words, std::size_t& shortened) {
  const std::vector<std::string> tokens = tokenise(text);
  shortened += tokens.size() > max_tokens;
  Tensor rows({static_cast<std::int64_t>(std::clamp<std::size_t>(tokens.size(), 1, max_tokens))},
              DType::int32);
  for (std::size_t i = 0; i < std::min(tokens.size(), max_tokens); ++i)
    rows.data<std::int32_t>()[i] = words.row(tokens[i]);
  return rows;
}

Batch Texts::gather(std::span<const std::size_t> examples, Random* noise) {
  Batch batch = InMemoryDataset::gather(examples, noise);
  if (noise == nullptr || hiding.empty()) return batch;
  for (std::int32_t& row : batch["input"].values.values<std::int32_t>())
    row = row > 0 && noise->uniform() < hiding[row] ? 0 : row;
  return batch;
}

}  // namespace trainer::internal
