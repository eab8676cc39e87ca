// Successive halving: anneals many varied starts briefly, and the better ones again for longer.
#pragma once

#include "path/objective.h"
#include "path/random.h"

namespace einfold {

// The work that a race needs for each start.
double work_per_trial(const Expression& expression);

// The best tree found. Its cost is infinite if the budget is too small to build any. `known_cost`
// is that of some other tree, and only serves to discard hopeless starts.
Scored race(const Expression& expression, const Objective& objective, double known_cost,
            Generator& random, Budget& budget);

}  // namespace einfold
