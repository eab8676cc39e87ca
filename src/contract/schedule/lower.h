// Lowers a tiled piece to a stage's buffers and operations.
#pragma once

#include "contract/schedule/program.h"
#include "contract/schedule/tiler.h"

namespace einfold {

// Gaps between buffers can make the arena larger than modelled, so the caller checks `arena_bytes`.
// Kernels share what the buffers leave of `working` bytes as their workspace. If devices split a
// sum (`parts` > 1), the result's home must have room for one dense result for each part.
Stage lower_stage(const Problem& problem, const Tiled& tiled, Index working, bool allow_tf32);

}  // namespace einfold
