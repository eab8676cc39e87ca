// What is left of the tensors' symmetry within one cell. A label that the grid cuts has none.
#pragma once

#include "contract/spread/spread.h"

namespace einfold {

struct CellSymmetry {
  std::vector<OperandSymmetry> inputs;  // empty if the job has no symmetry
  std::vector<Labels> axes;             // of each input, to which its symmetry refers
};

// `inputs` are places in `tensors`, and `cell` has an extent for every label of the job.
CellSymmetry symmetry_in_cell(const SpreadJob& job, std::span<const Distribution> tensors,
                              std::span<const int> inputs, const Shape& cell);

// The groups without their labels that the cell has only a part of.
std::vector<LabelGroup> uncut_groups(const SpreadJob& job, std::vector<LabelGroup> groups,
                                     const Shape& cell);

}  // namespace einfold
