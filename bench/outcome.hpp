#pragma once

#include <string>
#include <vector>

#include <trainer/detail/json.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/memory.hpp>

namespace trainer::bench {

using detail::decimal;
using detail::Json;

/// What a memory command found, for scripts and for people.
struct Outcome {
  Json json;
  std::string text;
  bool passed = true;
};

template <class Count>
double mebibytes(Count bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

/// A label and right-aligned figures, as one line of a table.
std::string table_row(const std::string& label, const std::vector<std::string>& figures);

Json to_json(const MemoryReport& report);

/// Has the program in probe/ measure something on "cuda:N", or else on the first GPU, in a fresh process.
/// Throws Unavailable with its reason.
Json ask_probe(const std::string& device, std::vector<std::string> arguments);

}  // namespace trainer::bench
