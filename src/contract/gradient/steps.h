// A gradient as separate contractions, each of which tiles its tensors and uses all devices and
// ranks. The values between them rest in the fastest tier with room. One that has no room, or is
// cheaper to make again than to spill, becomes a part of each contraction that reads it.
#pragma once

#include "base/shortage.h"
#include "contract/gradient/sweep.h"
#include "runtime/box.h"
#include "runtime/usage.h"

namespace einfold::gradient {

struct Rest {
  Tier tier;
  Index offset;
  Index bytes;
};

struct Step {
  int node;
  std::vector<int> leaves{};  // the inputs and resting nodes that it reads

  // After the leaves' terms come those of constants: an identity matrix for each axis that repeats
  // a label, and then ones, if the result has labels that no leaf has.
  Subscripts subscripts{{}, {}};
  Shape identities{};
  Shape ones{};
  double seconds = 0;
};

struct Steps {
  Tree tree;
  Graph graph;
  std::vector<std::optional<Rest>> rests{};  // for each node
  std::vector<Step> steps{};
  std::array<Index, tier_count> tier_bytes{};
  int recomputed = 0;
  bool lacks_room = false;  // for some value
  Figures figures{};        // as modelled
};

Steps plan_steps(const Setting& setting, const Tree& tree, const SearchSettings& search);

// The box that one rank holds of a resting value, unless each rank holds all of it.
std::optional<Box> block_of(const Shape& shape, int rank, int ranks);

}  // namespace einfold::gradient
