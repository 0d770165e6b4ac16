#pragma once

#include <string>
#include <string_view>

#include <trainer/detail/export.hpp>

namespace trainer::detail {

/// The characters of UTF-8 text; a byte that is not valid becomes U+FFFD.
TRAINER_API std::u32string decode_utf8(std::string_view text);
TRAINER_API void append_utf8(std::string& text, char32_t character);

TRAINER_API char32_t to_lower(char32_t character);
/// One spelling for all that differ only in case, width or composition: NFKC with case folding.
TRAINER_API std::string fold(std::string_view text);

}  // namespace trainer::detail
