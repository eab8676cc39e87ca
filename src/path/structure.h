// Prices and finds trees by a cost that counts entries, fibres and distinct elements.
//
// The steps from a sparse operand up to the first value that is best kept dense are its *chain*.
// The values inside it are semi-sparse: they have a dense row for each nonempty fibre.
#pragma once

#include "expr/sparsity.h"
#include "expr/symmetry.h"
#include "path/goal.h"
#include "path/tree.h"

namespace einfold {

// Up to this many operands, structured_tree() weighs every tree.
inline constexpr int most_weighed_operands = 10;

// One step of a chain. Rows count the elements of a fibre.
struct LevelWork {
  double children;   // the fibres that it reads
  double parents;    // and those that it writes
  double positions;  // of the step's dense labels
  double child_row;
  double factor_row;  // 0 for a plain sum
  double parent_row;
};

double cost_of(const LevelWork& work, const CostModel& model);

// The host's seconds to put an entry into a tree of fibres, on Zen 4.
inline constexpr double entry_seconds = 8e-9;

struct Structure {
  const Expression& expression;
  std::span<const Sparsity> sparse;
  std::span<const OperandSymmetry> symmetries;  // as in a Subnetwork, or empty
  CostModel model;                              // in seconds
  double dense_element_seconds;                 // to make a sparse operand dense

  // Among trees of one price, that which makes the result's leading labels first is cheapest. Its
  // last stage can then loop over them, and write long runs.
  bool favours_leading_labels = false;
};

struct Price {
  double seconds;
  std::vector<int> chain_steps;  // for each sparse operand; 0 if it is best made dense
};

// A sum over labels that an operand has alone counts as a step.
Price price_of(const Structure& structure, const Tree& tree);

// The cheapest tree of a small network. In a larger one, `start` with the parts around its sparse
// operands rearranged.
Tree structured_tree(const Structure& structure, Tree start);

}  // namespace einfold
