#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/sequence_data.hpp>

#include "common/words.hpp"

namespace trainer::internal {

/// Cuts a text into words in lower case, numbers and single signs. A number of three or more digits stands
/// for all of its length. Scripts without spaces, such as Chinese, give a token a character.
std::vector<std::string> tokenise(std::string_view text);

/// Gives `words`, unless it has some, the most frequent words of these texts, and calls `add_more`. Returns
/// how often each of its rows occurs in them.
std::vector<double> learn_words(const SequenceData& data, std::span<const std::size_t> texts, Words& words,
                                const std::function<void()>& add_more);

inline constexpr std::size_t max_tokens = 1000;
/// The rows of a text's first words, or row 0 for an empty text. Counts a longer text as `shortened`.
Tensor word_rows(std::string_view text, const Words& words, std::size_t& shortened);

/// Such rows, with a label each. Training hides rare words.
struct Texts final : InMemoryDataset {
  std::vector<float> hiding;  ///< As word_dropout() gives it.

  Batch gather(std::span<const std::size_t> examples, Random* noise) override;
};

}  // namespace trainer::internal
