// Chooses the loops around a sweep. More loops shrink the values and repeat steps, and fewer loops
// leave more values to recompute, so the model weighs one against the other.
#pragma once

#include "contract/gradient/sweep.h"

namespace einfold::gradient {

struct NestGoal {
  Tree tree;  // the value's, with its slices
  bool may_change_tree = false;
  const SearchSettings& search;
  const std::function<bool()>& should_stop;
  double seconds_to_beat = HUGE_VAL;
};

// Nothing if no nest fits, or none is modelled to beat the given time.
std::optional<Sweep> find_sweep(const Setting& setting, const NestGoal& goal);

}  // namespace einfold::gradient
