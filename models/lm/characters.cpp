#include <algorithm>

#include <trainer/detail/utf8.hpp>

#include "lm/characters.hpp"

namespace trainer::internal {

namespace {

constexpr std::size_t piece = 65'536;  // characters decoded at a time

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; }

}  // namespace

std::size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), starts_character);
}

std::string_view take_characters(std::string_view& text, std::size_t count) {
  std::size_t end = 0;
  while (end < text.size() && (!starts_character(text[end]) || count-- > 0)) ++end;
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(end);
  return taken;
}

Alphabet::Alphabet(std::string_view text) {
  std::vector<bool> seen(0x110000);
  while (!text.empty()) {
    for (const char32_t character : detail::decode_utf8(take_characters(text, piece))) {
      if (!seen.at(character)) characters_ += character;
      seen[character] = true;
    }
  }
  if (characters_.size() > 65'535)
    throw DataError("the text has more than 65535 different characters, which is the limit");
  std::sort(characters_.begin(), characters_.end());
}

std::vector<std::int32_t> Alphabet::encode(std::string_view text) const {
  std::vector<std::int32_t> ids;
  for (const char32_t character : detail::decode_utf8(text)) {
    const auto found = std::lower_bound(characters_.begin(), characters_.end(), character);
    ids.push_back(found != characters_.end() && *found == character ? found - characters_.begin() + 1 : 0);
  }
  return ids;
}

std::string Alphabet::decode(int id) const {
  std::string text;
  detail::append_utf8(text, characters_.at(id - 1));
  return text;
}

std::string Alphabet::text() const {
  std::string text;
  for (const char32_t character : characters_) detail::append_utf8(text, character);
  return text;
}

TextStreams::TextStreams(std::string_view text, const Alphabet& alphabet, int window)
    : counts_(alphabet.symbols()), window_(window) {
  const bool wide = alphabet.symbols() > 256;
  low_.reserve(count_characters(text));
  high_.reserve(wide ? low_.capacity() : 0);
  while (!text.empty()) {
    for (const std::int32_t next : alphabet.encode(take_characters(text, piece))) {
      if (!low_.empty()) ++counts_[next];
      low_.push_back(next % 256);
      if (wide) high_.push_back(next / 256);
    }
  }
}

std::size_t TextStreams::start(const Epoch& epoch) {
  const std::int64_t all = std::ssize(low_) - 1;
  streams_ = std::clamp<std::int64_t>(all / window_, 1, epoch.batch_size);
  // Training takes stretches of equal length from a new place each epoch, going round the text's end.
  targets_ = epoch.training ? all - all % streams_ : all;
  shift_ = epoch.training ? static_cast<std::int64_t>(Random(epoch.seed).below(all)) : 0;
  return ((targets_ + streams_ - 1) / streams_ + window_ - 1) / window_;
}

Batch TextStreams::batch(std::size_t index) {
  const std::int64_t done = static_cast<std::int64_t>(index) * window_;
  const std::int64_t steps = std::min(window_, (targets_ + streams_ - 1) / streams_ - done);
  const Tensor input({steps, streams_}, DType::int32);
  const Tensor target({steps, streams_}, DType::int32);
  const Tensor restart({streams_}, DType::int32);
  for (std::int64_t b = 0; b < streams_; ++b) {
    const std::int64_t first = b * targets_ / streams_ + done;
    const std::int64_t end = (b + 1) * targets_ / streams_;
    restart.data<std::int32_t>()[b] = index == 0 ? 1 : 0;
    for (std::int64_t t = 0; t < steps; ++t) {
      const std::int64_t place = (shift_ + first + t) % (std::ssize(low_) - 1);
      input.data<std::int32_t>()[t * streams_ + b] = id(place);
      target.data<std::int32_t>()[t * streams_ + b] = first + t < end ? id(place + 1) : -1;
    }
  }
  return Batch({input}, {target}).set("restart", {restart});
}

}  // namespace trainer::internal
