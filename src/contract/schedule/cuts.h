// Cuts the tree into stages. A cut costs the traffic of storing an intermediate. Without the cut,
// steps are recomputed inside loops over labels that the steps do not have.
#pragma once

#include "contract/schedule/tiler.h"
#include "runtime/allowance.h"

namespace einfold {

// Obtaining and first touching host memory for an intermediate, in bytes a second.
inline constexpr double fresh_host_memory = 4e9;

// The steps of a stage, ascending, and the tiling with which the stage was scored.
struct StepGroup {
  std::vector<int> steps;
  Tiling tiling;
};

struct CutRequest {
  const Job& job;
  const Piece& whole;
  const Machine& machine;
  const Labels& sliced;  // as the path search suggests
  bool final_copy;       // the last step has to be a stage by itself

  // Assume that an intermediate can have all of the output's storage, or all of the scratch space.
  bool optimistic;

  const Deadline& deadline;

  // Intermediates rest in the order of their labels in `whole`, so cuts are scored with true runs.
  // Otherwise the order is chosen after the cuts, which are scored as if every tile were one run.
  bool keeps_layouts = false;

  bool stripes = false;  // intermediates may rest on all of several GPUs together
  bool packs = false;    // symmetric intermediates rest packed, unless they are on a GPU

  Allowance allowance() const;
};

// The stages in running order, or nothing if the job does not fit.
std::optional<std::vector<StepGroup>> choose_cuts(const CutRequest& request);

// How many of the `working` bytes tiles may take. The rest is for the workspaces of kernels.
Index tile_memory(const Piece& piece, DType dtype, Index working, const Machine& machine);

}  // namespace einfold
