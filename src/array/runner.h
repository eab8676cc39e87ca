// Runs deferred steps, fused into as few passes as possible.
#pragma once

#include "array/step.h"

namespace einfold::arrays {

// Runs all but about the last `left_waiting` steps, and removes the finished ones, even on a throw.
// A step that lacks memory does not throw: its result keeps the error until it is read.
void run_steps(std::vector<Step>& steps, int left_waiting);

}  // namespace einfold::arrays
