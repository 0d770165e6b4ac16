#pragma once

#include "internal/conversion.hpp"
#include "machine.hpp"

namespace trainer::internal::cpu {

void convert(Machine& machine, const Conversion& conversion);

}  // namespace trainer::internal::cpu
