#include <algorithm>
#include <array>
#include <span>

#include <trainer/detail/messages.hpp>
#include <trainer/precision.hpp>

namespace trainer {
namespace {

constexpr std::array<std::string_view, 3> engine_names{"auto", "cudnn", "fused"};
constexpr std::array<std::string_view, 5> precision_names{"auto", "fp32", "tf32", "bf16", "fp16"};

template <class Enum>
Enum parse(std::string_view what, std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "unknown ", what, " \"", name, "\"; use one of ", names);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view to_string(Engine engine) { return engine_names.at(static_cast<std::size_t>(engine)); }
std::string_view to_string(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}
Engine parse_engine(std::string_view name) { return parse<Engine>("engine", engine_names, name); }
Precision parse_precision(std::string_view name) {
  return parse<Precision>("precision", precision_names, name);
}

}  // namespace trainer
