// Orders waiting steps so that those which can share a pass are neighbours.
#pragma once

#include "array/step.h"

namespace einfold::arrays {

// Drops the steps whose results are never read, reorders the rest, and returns where each group
// ends. A group may begin with products. Reads the bases' is_held and sets their last_reader.
// Collective if a step has ranks.
std::vector<int> group_steps(std::vector<Step>& steps);

// Whether two neighbouring groups are apart only because the second overwrites elements of a
// striped array that the first reads at other positions.
bool can_share_a_delayed_pass(std::span<const Step> first, std::span<const Step> second);

// Whether the caller, or a step numbered `end` or later, may still read the base.
inline bool is_read_from(const ArrayData& base, int end) {
  return base.is_held || base.is_shared || base.last_reader >= end;
}

}  // namespace einfold::arrays
