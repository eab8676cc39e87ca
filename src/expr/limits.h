// The limit on operands, which each parser checks as soon as it knows their number.
#pragma once

#include "base/errors.h"

namespace einfold {

inline constexpr size_t max_operands = 1'000'000;

inline void check_operand_count(size_t count, std::string_view owner) {
  if (count <= max_operands) return;
  fail_value(owner, " more than ", max_operands,
             " operands, which is the limit. Contract them in parts.");
}

}  // namespace einfold
