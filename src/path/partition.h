// Splits a hypergraph in two with a light cut: coarsen by matching, split the coarsest graph, and
// refine by Fiduccia-Mattheyses passes on the way back.
#pragma once

#include <cstdint>
#include <vector>

#include "path/budget.h"
#include "path/random.h"

namespace einfold {

struct Hypergraph {
  struct Net {
    double weight;
    std::vector<int> pins;  // at least two, each once
  };

  std::vector<int> weights;  // of the vertices
  std::vector<Net> nets;
};

// For each vertex, 0 or 1.
using Sides = std::vector<std::uint8_t>;

// Each side gets a weight of at least `min_weight`, if the vertices' weights allow it.
Sides bipartition(const Hypergraph& graph, int min_weight, Generator& random, Budget& budget);

}  // namespace einfold
