// Simulated annealing of a tree by rotations, together with its sliced labels.
#pragma once

#include "path/objective.h"
#include "path/random.h"

namespace einfold {

struct Annealing {
  // A point on the one cooling curve, from 0, where any tree melts, to 1, where it is frozen.
  double from = 0;
  double to = 1;

  bool rotates = true;
  bool reslices = true;  // otherwise no tensor may grow past the limit
};

// Spends the whole budget. The returned tree may be worse, or slightly over the limit.
Tree anneal(const Expression& expression, const Tree& tree, const Objective& objective,
            const Annealing& annealing, Generator& random, Budget& budget);

}  // namespace einfold
