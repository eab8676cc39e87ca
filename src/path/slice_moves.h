// The annealing move that changes which labels are sliced.
#pragma once

#include "path/random.h"
#include "path/rotating_tree.h"

namespace einfold {

// A move's energy is log2 of the cost of all slices, plus a penalty for each bit by which each
// tensor exceeds the limit. A hard limit would freeze the slices, since the tree grows to fit them.
class SliceMoves {
 public:
  SliceMoves(RotatingTree& tree, const Objective& objective);

  // Usually frees one sliced label, and then draws one to slice, or none, by the Boltzmann law.
  void move(double temperature, double penalty, Generator& random);

  // Slices the labels that remove the most excess for their cost, until there is none. It stops
  // after a few, since annealing leaves little excess unless it was cut short.
  void fit();

 private:
  // What slicing a label would do.
  struct Effect {
    double share = 0;   // of the cost, in the steps that have the label and so are not repeated
    double relief = 0;  // the excess that it removes
  };

  double slice_cost() const;  // in bits
  void score_labels();
  double overhead(Label label) const;

  RotatingTree& tree_;
  CostModel model_;
  double max_bits_;
  std::vector<Effect> effects_;
};

}  // namespace einfold
