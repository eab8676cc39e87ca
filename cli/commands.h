// The subcommands. Each takes the words after its name, and throws einfold::Error on failure.
#pragma once

#include "arguments.h"
#include "einfold/einfold.hpp"

namespace einfold::cli {

void contract(Arguments arguments, const RunControl& control);
void plan(Arguments arguments, const RunControl& control);
void demo(Arguments arguments, const RunControl& control);

}  // namespace einfold::cli
