// Tensor networks in JSON, in cotengra's form. A saved plan is one that has its tree too.
#pragma once

#include <array>
#include <string_view>

#include "expr/expression.h"

namespace einfold {

// Errors name `source` and the place in it.
Network parse_network(std::string_view text, std::string_view source);

std::string format_saved_plan(const Expression& expression, DType dtype,
                              std::span<const std::array<int, 2>> pairs, const Labels& sliced);

}  // namespace einfold
