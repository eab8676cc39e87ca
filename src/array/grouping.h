// Orders waiting steps so that those which can share a pass are neighbours.
#pragma once

#include "array/step.h"

namespace einfold::arrays {

// Drops the steps whose results nobody can see, reorders the rest, and returns where each group
// ends. It reads is_held of the bases and sets last_reader, and is collective if a step has ranks.
std::vector<int> group_steps(std::vector<Step>& steps);

// Whether someone may read the base after the steps before `end`.
inline bool is_read_from(const ArrayData& base, int end) {
  return base.is_held || base.is_shared || base.last_reader >= end;
}

}  // namespace einfold::arrays
