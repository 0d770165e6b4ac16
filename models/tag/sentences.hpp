#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/text_data.hpp>

#include "common/words.hpp"

namespace trainer::internal {

/// The built-in task. A word's tag says whether the words before and after it are vowels, so a model that
/// reads one way can know only half of it.
TaggedText generate_tagged_text(std::size_t sentences, std::uint64_t seed);

/// Words `first` up to `end` of a file: a sentence, or a piece of one that is too long to take at once.
struct Passage {
  std::uint32_t first;
  std::uint32_t end;
  bool ends_sentence;
};
inline constexpr std::uint32_t longest_passage = 1000;
std::vector<Passage> passages_of(const TaggedText& text, std::span<const std::size_t> sentences);

/// A row of bytes for each word, filled with -1. A long word keeps its start and its end, where the affixes
/// are.
RowTable spell(const Vocabulary& words);

/// Batches of a file's sentences in a model's ids: "input", "letters" if given its words' spellings, and
/// "target" if the file has tags. Word 0 stands for those that the model doesn't know, and such tags are -1.
class Sentences final : public Examples {
 public:
  Sentences(std::shared_ptr<const TaggedText> text, std::vector<Passage> passages, const Words& words,
            const Vocabulary& tags, std::optional<RowTable> spellings);

  std::vector<float> hiding;  ///< As word_dropout() gives it.

  std::size_t size() const override { return passages_.size(); }
  int steps(std::size_t example) const override { return passages_[example].end - passages_[example].first; }
  Batch gather(std::span<const std::size_t> examples, Random* noise) override;

  const TaggedText& text() const { return *text_; }
  const Passage& passage(std::size_t example) const { return passages_[example]; }
  /// The model's ids at a place in the file.
  int word(std::size_t place) const { return words_[text_->word_ids[place]]; }
  int tag(std::size_t place) const { return tags_[text_->tag_ids[place]]; }

 private:
  std::shared_ptr<const TaggedText> text_;
  std::vector<Passage> passages_;
  std::optional<RowTable> spellings_;  // of the file's words
  // By the file's own ids.
  std::vector<std::int32_t> words_;
  std::vector<std::int32_t> tags_;
};

}  // namespace trainer::internal
