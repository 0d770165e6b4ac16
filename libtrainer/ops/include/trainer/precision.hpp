#pragma once

#include <string_view>

#include <trainer/error.hpp>

namespace trainer {

/// What runs recurrent layers on a GPU.
enum class Engine { automatic, cudnn, fused };
/// The operands of a GPU's products. Weights, sums and public tensors are always fp32.
enum class Precision { automatic, fp32, tf32, bf16, fp16 };

/// "auto", "cudnn", "bf16" and so on. The parsers throw InvalidArgument with the choices.
TRAINER_API std::string_view to_string(Engine engine);
TRAINER_API std::string_view to_string(Precision precision);
TRAINER_API Engine parse_engine(std::string_view name);
TRAINER_API Precision parse_precision(std::string_view name);

}  // namespace trainer
