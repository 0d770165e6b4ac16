#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/text_data.hpp>

#include "report/figures.hpp"

namespace trainer::internal {

/// Whether the tags mark entities: each is O or has a prefix such as B- or I-, and some have one.
bool marks_entities(const std::vector<std::string>& tags);

/// Whether more than a few of the text's entities start with I-, as in IOB1.
bool opens_entities_inside(const TaggedText& text);

/// Counts a sentence's entities as the CoNLL shared tasks do: one is right if its type and both of its ends
/// are, and an I- that follows no entity of its type starts one.
void count_entities(std::span<const std::string_view> truth, std::span<const std::string_view> guess,
                    Matches& counts);

}  // namespace trainer::internal
