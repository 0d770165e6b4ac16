#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>

// Model files that are wrong in ways that the checksum doesn't give away.
namespace test {

/// The file with its checksum made right again, by a CRC-32 that shares no code with the library's.
inline std::string resigned(std::string file) {
  const std::string key = R"("trainer.checksum":")";
  const std::size_t found = file.find(key);
  if (found == std::string::npos) return file;
  const std::size_t digits = found + key.size();
  file.replace(digits, 8, 8, '0');
  std::uint32_t crc = ~0U;
  for (std::size_t i = 8; i < file.size(); ++i) {
    crc ^= static_cast<unsigned char>(file[i]);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ (0xEDB88320U & -(crc & 1U));
  }
  for (unsigned i = 0; i < 8; ++i) file[digits + i] = "0123456789abcdef"[~crc >> (28 - 4 * i) & 15U];
  return file;
}

/// The file with one number, letter or stretch of its header changed, and the header's length made right.
inline std::string with_changed_header(const std::string& file, std::mt19937& random) {
  const char* numbers[] = {"0",           "-1",   "1",   "7",    "65536", "2147483647",
                           "99999999999", "1e99", "0.5", "null", "[]"};
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), 8);
  std::string header = file.substr(8, length);
  // Half of the changes go to the metadata, which comes first.
  const std::size_t place = random() % (random() % 2 == 0 ? header.find("dtype") : length);
  const std::size_t number = header.find_first_of("0123456789", place);
  if (const unsigned kind = random() % 4; kind < 2 && number != std::string::npos) {
    header.replace(number, header.find_first_not_of("0123456789.", number) - number,
                   numbers[random() % std::size(numbers)]);
  } else if (kind == 2) {
    header[place] = header[random() % length];
  } else {
    const std::size_t comma = std::min<std::size_t>(header.find(',', place), length);
    header.erase(comma, header.find(',', comma + 1) - comma);
  }
  const std::uint64_t new_length = header.size();
  return resigned(std::string(reinterpret_cast<const char*>(&new_length), 8) + header +
                  file.substr(8 + length));
}

/// `quick`, times TRAINER_FUZZ if that is set.
inline int fuzz_rounds(int quick) {
  const char* factor = std::getenv("TRAINER_FUZZ");
  return quick * (factor != nullptr ? std::stoi(factor) : 1);
}

}  // namespace test
