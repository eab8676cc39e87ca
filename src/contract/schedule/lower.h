// A tiled piece -> a stage's buffers and operations.
#pragma once

#include "contract/schedule/program.h"
#include "contract/schedule/tiler.h"

namespace einfold {

// Gaps between buffers can make the arena larger than the model's memory, so the caller checks it.
// Kernels share what the buffers leave of `working` bytes as their workspace. If devices share
// units, the result's home must have room for one dense result after another.
Stage lower_stage(const Problem& problem, const Tiled& tiled, Index working, bool allow_tf32);

}  // namespace einfold
