#pragma once

#include <string>
#include <string_view>

#include <trainer/detail/export.hpp>

namespace trainer::detail {

/// The characters of UTF-8 text; a byte that is not valid becomes U+FFFD.
TRAINER_API std::u32string decode_utf8(std::string_view text);
TRAINER_API void append_utf8(std::string& text, char32_t character);

}  // namespace trainer::detail
