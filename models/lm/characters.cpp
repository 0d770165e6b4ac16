#include <algorithm>

#include <trainer/detail/messages.hpp>

#include "lm/characters.hpp"

namespace trainer::internal {

namespace {

constexpr std::size_t piece = 65'536;  // characters decoded at a time

}  // namespace

std::string_view take_characters(std::string_view& text, std::size_t count) {
  std::size_t end = 0;
  while (end < text.size() && (!detail::starts_character(text[end]) || count-- > 0)) ++end;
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
  require<DataError>(characters_.size() <= 65'535,
                     "the text has more than 65535 different characters, which is the limit");
  std::ranges::sort(characters_);
}

std::vector<std::int32_t> Alphabet::encode(std::string_view text) const {
  std::vector<std::int32_t> ids;
  for (const char32_t character : detail::decode_utf8(text)) {
    const auto found = std::lower_bound(characters_.begin(), characters_.end(), character);
    ids.push_back(found != characters_.end() && *found == character ? found - characters_.begin() + 1 : 0);
  }
  return ids;
}

/// The bytes of the ids. Most alphabets need no high ones, so a text takes no more memory than its file.
struct TextStreams::Ids {
  Ids(std::string_view text, const Alphabet& alphabet) : counts(alphabet.symbols()) {
    const bool wide = alphabet.symbols() > 256;
    low.reserve(count_characters(text));
    high.reserve(wide ? low.capacity() : 0);
    while (!text.empty()) {
      for (const std::int32_t next : alphabet.encode(take_characters(text, piece))) {
        if (!low.empty()) ++counts[next];
        low.push_back(next % 256);
        if (wide) high.push_back(next / 256);
      }
    }
  }

  static RowTable table(const std::shared_ptr<const Ids>& ids, int window, int ahead) {
    const std::int64_t all = std::ssize(ids->low) - 1;
    const auto reader = [=](const RowTable::Request& request) {
      for (std::int64_t i = 0, place = request.first % all; i < request.count;
           ++i, place = place + 1 < all ? place + 1 : 0)
        *request.row<std::int32_t>(i) =
            ids->low[place + ahead] + (ids->high.empty() ? 0 : 256 * ids->high[place + ahead]);
    };
    return {all + window, 1, DType::int32, reader};
  }

  std::vector<std::uint8_t> low, high;
  std::vector<double> counts;
};

TextStreams::TextStreams(std::string_view text, const Alphabet& alphabet, int window)
    : TextStreams(std::make_shared<const Ids>(text, alphabet), window) {}

TextStreams::TextStreams(const std::shared_ptr<const Ids>& ids, int window)
    : inputs_(Ids::table(ids, window, 0)),
      next_(Ids::table(ids, window, 1)),
      all_(std::ssize(ids->low) - 1),
      counts_(ids->counts),
      window_(window) {}

std::size_t TextStreams::start(const Epoch& epoch) {
  streams_ = std::clamp<std::int64_t>(all_ / window_, 1, epoch.batch_size);
  // Training takes stretches of equal length from a new place each epoch, going round the text's end.
  targets_ = epoch.training ? all_ - all_ % streams_ : all_;
  shift_ = epoch.training ? static_cast<std::int64_t>(Random(epoch.seed).below(all_)) : 0;
  return ((targets_ + streams_ - 1) / streams_ + window_ - 1) / window_;
}

Batch TextStreams::batch(std::size_t index) {
  const std::int64_t done = static_cast<std::int64_t>(index) * window_;
  const auto steps = static_cast<int>(std::min(window_, (targets_ + streams_ - 1) / streams_ - done));
  Gather input{.sources = {{inputs_}}, .steps = steps}, target{.sources = {{next_}}, .steps = steps};
  const Tensor restart({streams_}, DType::int32);
  for (std::int64_t b = 0; b < streams_; ++b) {
    const std::int64_t first = b * targets_ / streams_ + done;
    const std::int64_t left = (b + 1) * targets_ / streams_ - first;
    restart.data<std::int32_t>()[b] = index == 0 ? 1 : 0;
    input.spans.push_back({(shift_ + first) % all_, steps});
    target.spans.push_back(
        {(shift_ + first) % all_, static_cast<int>(std::clamp<std::int64_t>(left, 0, steps))});
  }
  return Batch({defer(std::move(input))}, {defer(std::move(target))}).set("restart", {restart});
}

}  // namespace trainer::internal
