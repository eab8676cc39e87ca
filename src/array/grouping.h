// Orders waiting steps so that those which can share a pass are neighbours.
#pragma once

#include "array/step.h"

namespace einfold::arrays {

// Drops the steps whose results nobody can see, reorders the rest, and returns where each group
// ends. It sets is_held and last_reader of the stores, and is collective if a step has ranks.
std::vector<int> group_steps(std::vector<Step>& steps);

// Whether someone may read the store after the steps before `end`.
inline bool is_read_from(const ArrayData& store, int end) {
  return store.is_held || store.is_shared || store.last_reader >= end;
}

}  // namespace einfold::arrays
