#include <algorithm>

#include "tag/entities.hpp"

namespace trainer::internal {

namespace {

struct Entity {
  std::size_t first;
  std::size_t last;
  std::string_view type;

  bool operator==(const Entity&) const = default;
};

/// B, I, E or S; O for any other tag.
char prefix(std::string_view tag) {
  return tag.size() > 2 && tag[1] == '-' && tag.find_first_of("BIES") == 0 ? tag[0] : 'O';
}

std::vector<Entity> entities_in(std::span<const std::string_view> tags) {
  std::vector<Entity> entities;
  bool open = false;
  for (std::size_t i = 0; i < tags.size(); ++i) {
    const char mark = prefix(tags[i]);
    if (mark != 'O') {
      const std::string_view type = tags[i].substr(2);
      if (open && (mark == 'I' || mark == 'E') && type == entities.back().type) {
        entities.back().last = i;
      } else {
        entities.push_back({i, i, type});
      }
    }
    open = mark == 'B' || mark == 'I';
  }
  return entities;
}

}  // namespace

bool marks_entities(const std::vector<std::string>& tags) {
  const auto marked = [](const std::string& tag) { return prefix(tag) != 'O'; };
  const auto count = std::ranges::count_if(tags, marked);
  return count > 0 && count + std::count(tags.begin(), tags.end(), "O") == std::ssize(tags);
}

bool opens_entities_inside(const TaggedText& text) {
  std::int64_t all = 0, inside = 0;
  std::vector<std::string_view> tags;
  for (std::size_t sentence = 0; sentence < text.sentences(); ++sentence) {
    tags.clear();
    for (auto place = text.starts[sentence]; place < text.starts[sentence + 1]; ++place)
      tags.push_back(text.tags[text.tag_ids[place]]);
    for (const Entity& entity : entities_in(tags)) {
      ++all;
      inside += prefix(tags[entity.first]) == 'I' ? 1 : 0;
    }
  }
  return 20 * inside > all;  // up to 5% are taken for mistakes in BIO
}

void count_entities(std::span<const std::string_view> truth, std::span<const std::string_view> guess,
                    Matches& counts) {
  const std::vector<Entity> wanted = entities_in(truth);
  const std::vector<Entity> found = entities_in(guess);
  counts.truths += std::ssize(wanted);
  counts.guesses += std::ssize(found);
  auto next = wanted.begin();
  for (const Entity& entity : found) {
    while (next != wanted.end() && next->first < entity.first) ++next;
    if (next != wanted.end() && *next == entity) ++counts.right;
  }
}

}  // namespace trainer::internal
