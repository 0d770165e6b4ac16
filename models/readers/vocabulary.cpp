#include <algorithm>
#include <functional>
#include <limits>

#include <trainer/detail/messages.hpp>
#include <trainer/detail/vectors.hpp>
#include <trainer/vocabulary.hpp>

namespace trainer {

Vocabulary::Vocabulary(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    require(find(word) == absent, "The vocabulary lists \"", word, "\" twice.");
    add(word);
  }
}

std::size_t Vocabulary::slot_of(std::string_view word) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>{}(word)&mask;
  while (slots_[slot] != absent && (*this)[slots_[slot]] != word) slot = (slot + 1) & mask;
  return slot;
}

int Vocabulary::add(std::string_view word) {
  if (ends_.size() * 4 >= slots_.size() * 3) {
    slots_.assign(std::max<std::size_t>(16, slots_.size() * 2), absent);
    for (int id = 0; id < size(); ++id) slots_[slot_of((*this)[id])] = id;
  }
  std::int32_t& id = slots_[slot_of(word)];
  if (id == absent) {
    require(text_.size() + word.size() <= std::numeric_limits<std::uint32_t>::max(),
            "A vocabulary holds at most 4 GiB of text.");
    text_ += word;
    ends_.push_back(static_cast<std::uint32_t>(text_.size()));
    id = size() - 1;
  }
  return id;
}

int Vocabulary::find(std::string_view word) const { return slots_.empty() ? absent : slots_[slot_of(word)]; }

std::string_view Vocabulary::operator[](int id) const {
  require(id >= 0 && id < size(), "There is no word ", id, " in a vocabulary of ", size(), ".");
  const std::uint32_t start = id == 0 ? 0 : ends_[id - 1];
  return {text_.data() + start, ends_[id] - start};
}

std::vector<std::string> Vocabulary::words() const {
  return internal::transformed(internal::indices(size()), [&](int id) { return std::string((*this)[id]); });
}

}  // namespace trainer
