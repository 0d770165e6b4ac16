#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace trainer::internal {

/// Fills the buffer, or as much of it as there are bytes left, and returns their number.
using ReadBytes = std::function<std::size_t(char* bytes, std::size_t count)>;

/// The value of up to eight bytes, the least significant first.
std::uint64_t little_endian(std::string_view bytes);

/// Hands each member of a zip archive, stored or deflated, to `visit` as a stream, and checks its checksum if
/// it is read to the end.
void for_each_zip_member(
    const std::filesystem::path& path,
    const std::function<void(const std::string& name, std::size_t size, const ReadBytes&)>& visit);

}  // namespace trainer::internal
