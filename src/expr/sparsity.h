// What the planner knows of a sparse operand's pattern: counts, and no positions.
#pragma once

#include "expr/expression.h"

namespace einfold {

struct Sparsity {
  struct Count {
    Labels labels;
    double fibres;
  };

  int operand;
  Labels labels;  // in the order by which the entries are sorted, outermost first
  double entries;
  std::vector<Count> counts{};  // the sets of labels whose fibres were counted

  // How many positions of some of the labels have an entry.
  double fibres(const Labels& some, std::span<const Index> extents) const;

  // Those of the labels that are among `others`, in their order here.
  Labels among(const Labels& others) const;

  // The mean over the boxes of extents `box`. Labels of extent 1 there are dropped.
  Sparsity in_box(std::span<const Index> extents, std::span<const Index> box) const;
};

// How many of some places are taken when items fall on them at random.
double places_taken(double items, double places);

// The fibres of all parts together, when the entries of each are dealt to `parts` at random.
double fibres_in_parts(double fibres, double entries, double parts);

}  // namespace einfold
