// Improves one tree of any size: anneals it, slices it to fit, and solves small windows exactly.
#pragma once

#include "path/objective.h"
#include "path/random.h"

namespace einfold {

// How often the rest of the budget could try to rotate each step.
inline double sweeps_left(const Expression& expression, Budget& budget) {
  return budget.left().expected_work() / count_of(expression.inputs);
}

// Cools from the point `from` of anneal.h's curve. The result fits the limit, but may cost more.
Scored refine(const Expression& expression, Tree tree, const Objective& objective, double from,
              Generator& random, Budget& budget);

// The tree as it is, with the further slices that make it fit.
Scored fit_and_score(const Expression& expression, Tree tree, const Objective& objective,
                     Budget& budget);

}  // namespace einfold
