#include <algorithm>
#include <string_view>
#include <utility>

#include "tag/sentences.hpp"

namespace trainer::internal {

namespace {

Tensor padding(const Shape& shape) {
  Tensor tensor(shape, DType::int32);
  std::fill_n(tensor.data<std::int32_t>(), tensor.size(), -1);
  return tensor;
}

}  // namespace

TaggedText generate_tagged_text(std::size_t sentences, std::uint64_t seed) {
  constexpr int vowels = 5;
  TaggedText text{.words = Vocabulary({"a", "e", "i", "o", "u", "k", "m", "p", "s", "t"}),
                  .tags = Vocabulary({"neither", "before", "after", "both"})};
  Random random(seed);
  for (std::size_t sentence = 0; sentence < sentences; ++sentence) {
    const std::size_t first = text.word_ids.size();
    const std::size_t end = first + 6 + random.below(11);
    while (text.word_ids.size() < end) text.word_ids.push_back(random.below(text.words.size()));
    for (std::size_t i = first; i < end; ++i) {
      const bool before = i > first && text.word_ids[i - 1] < vowels;
      const bool after = i + 1 < end && text.word_ids[i + 1] < vowels;
      text.tag_ids.push_back((before ? 1 : 0) + (after ? 2 : 0));
    }
    text.starts.push_back(end);
  }
  return text;
}

std::vector<Passage> passages_of(const TaggedText& text, std::span<const std::size_t> sentences) {
  std::vector<Passage> passages;
  for (const std::size_t sentence : sentences) {
    const std::uint32_t end = text.starts[sentence + 1];
    for (std::uint32_t first = text.starts[sentence]; first < end; first += longest_passage) {
      passages.push_back({first, std::min(end, first + longest_passage), end - first <= longest_passage});
    }
  }
  return passages;
}

RowTable spell(const Vocabulary& words) {
  constexpr std::size_t room = 20, start = 8;
  const Tensor table = padding({words.size(), room});
  for (int id = 0; id < words.size(); ++id) {
    const std::string_view word = words[id];
    const std::size_t left_out = std::max(word.size(), room) - room;
    for (std::size_t i = 0; i < word.size() - left_out; ++i)
      table.data<std::int32_t>()[id * room + i] =
          static_cast<unsigned char>(word[i < start ? i : i + left_out]);
  }
  return RowTable(table);
}

Sentences::Sentences(std::shared_ptr<const TaggedText> text, std::vector<Passage> passages,
                     const Words& words, const Vocabulary& tags, std::optional<RowTable> spellings)
    : text_(std::move(text)), passages_(std::move(passages)), spellings_(std::move(spellings)) {
  for (int id = 0; id < text_->words.size(); ++id) words_.push_back(words.row(text_->words[id]));
  for (int id = 0; id < text_->tags.size(); ++id) tags_.push_back(tags.find(text_->tags[id]));
}

Batch Sentences::gather(std::span<const std::size_t> examples, Random* noise) {
  const auto count = static_cast<std::int64_t>(examples.size());
  const Tensor lengths({count}, DType::int32);
  const auto length = lengths.values<std::int32_t>();
  std::ranges::transform(examples, length.begin(), [&](std::size_t example) { return steps(example); });
  const std::int64_t most = *std::ranges::max_element(length);

  const Tensor words = padding({most, count});
  const Tensor tags = text_->labelled() ? padding({most, count}) : Tensor();
  const Tensor spelled = spellings_ ? padding({most, count}) : Tensor();
  for (std::int64_t b = 0; b < count; ++b) {
    for (std::int64_t t = 0; t < length[b]; ++t) {
      const std::size_t place = passages_[examples[b]].first + t;
      const std::int64_t cell = t * count + b;
      const int id = text_->word_ids[place];
      const bool hidden = noise != nullptr && !hiding.empty() && noise->uniform() < hiding[words_[id]];
      words.data<std::int32_t>()[cell] = hidden ? 0 : words_[id];
      if (tags) tags.data<std::int32_t>()[cell] = tag(place);
      if (spelled) spelled.data<std::int32_t>()[cell] = id;
    }
  }
  Batch batch({words, lengths});
  if (spellings_)
    batch.set(
        "letters",
        {defer({.sources = {{*spellings_}}, .steps = static_cast<int>(most), .rows = spelled}), lengths});
  if (tags) batch.set("target", {tags, lengths});
  return batch;
}

}  // namespace trainer::internal
