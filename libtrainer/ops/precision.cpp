#include <array>

#include <trainer/detail/messages.hpp>
#include <trainer/precision.hpp>

namespace trainer {
namespace {

constexpr std::array<std::string_view, 3> engine_names{"auto", "cudnn", "fused"};
constexpr std::array<std::string_view, 5> precision_names{"auto", "fp32", "tf32", "bf16", "fp16"};

}  // namespace

std::string_view to_string(Engine engine) { return engine_names.at(static_cast<std::size_t>(engine)); }
std::string_view to_string(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}
Engine parse_engine(std::string_view name) { return parse_name<Engine>("engine", name, engine_names); }
Precision parse_precision(std::string_view name) {
  return parse_name<Precision>("precision", name, precision_names);
}

}  // namespace trainer
