// The options that an operation cannot honour. None of them is silently ignored.
#pragma once

#include "machine/settings.h"

namespace einfold {

// A contraction honours all options. So do the products of arrays, which are contractions.
enum class Engine : std::uint8_t { factorization, decomposition, array_formula, array_copy };

// Throws for an option that the engine refuses, and warns once of an option that has no effect.
void check_options(const Settings& settings, Engine engine);

}  // namespace einfold
