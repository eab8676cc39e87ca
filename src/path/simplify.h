// Shrinks a network before the search, by the cheap steps that make no tensor larger.
#pragma once

#include "path/objective.h"

namespace einfold {

struct Simplified {
  Expression core;
  Tree steps;                // those taken already
  std::vector<int> tensors;  // what `steps` calls each operand of the core
  Labels labels;             // what the whole network calls each label of the core

  // The tree of the whole network that ends in this tree of the core.
  Scored expand(const Expression& whole, const Scored& ending, const CostModel& model,
                Budget& budget) const;
};

// Takes no step with more than 2^max_step_bits multiplications.
Simplified simplify_network(const Expression& expression, double max_step_bits, Budget& budget);

}  // namespace einfold
