// Estimates a tree's figures without compiling, in time and memory linear in the tree's size.
// Forecasts use a sketch for networks that are too large or too costly to be worth compiling.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// One stage on one device, with loops over the tree's slices and no operations.
Program sketch(const Job& job, const Tree& tree, const Machine& machine);

// The time to store a value of `bytes` after one stage, and to load it in the next.
double spill_seconds(double bytes, const Machine& machine);

// Rough times of a tree in stages, without its slices, on one device.
struct StagedSketch {
  double in_core_seconds = 0;  // no plan of the tree is faster
  double spill_seconds = 0;    // more, if every result of over `max_elements` ends a stage
  double largest_bytes = 0;    // of a result
};
StagedSketch sketch_stages(const Job& job, const Tree& tree, const Machine& machine,
                           double max_elements);

}  // namespace einfold
