#pragma once

#include <string>
#include <vector>

#include <trainer/detail/json.hpp>
#include <trainer/memory.hpp>

namespace trainer::bench {

/// What a memory command found, for scripts and for people.
struct Outcome {
  detail::Json json;
  std::string text;
  bool passed = true;
};

template <class Count>
double mebibytes(Count bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

/// With that many digits after the point.
std::string decimal(double value, int digits = 1);
/// A label and right-aligned figures, as one line of a table.
std::string table_row(const std::string& label, const std::vector<std::string>& figures);

detail::Json to_json(const MemoryReport& report);

/// Has the program in probe/ measure something in a fresh process. Throws Unavailable with its reason.
detail::Json ask_probe(const std::vector<std::string>& arguments);

}  // namespace trainer::bench
