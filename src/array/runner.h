// Runs steps that were put off, in as few passes as they allow.
#pragma once

#include "array/step.h"

namespace einfold::arrays {

// Runs all but about the last `left_waiting`, and removes those that are done, also if it throws.
// A step that lacks memory fails alone: its result keeps the error for whoever reads it.
void run_steps(std::vector<Step>& steps, int left_waiting);

}  // namespace einfold::arrays
