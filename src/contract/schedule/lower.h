// Lowers a tiled piece to a stage's buffers and operations.
#pragma once

#include "contract/schedule/program.h"
#include "contract/schedule/tiler.h"

namespace einfold {

inline constexpr Index workspace_alignment = 256;

// A step with a result of this size is too brief to fill a GPU.
inline constexpr double small_buffer_bytes = 256 * KiB;

// Gaps between buffers can make the arena larger than modelled, so the caller checks `arena_bytes`.
// Whether products of this type get a workspace for device/gpu/emulation.h.
bool may_emulate(const Machine& machine, DType dtype);

// Kernels share what the buffers leave of `working` bytes as their workspace. If devices split a
// sum (`parts` > 1), the result's home must have room for one dense result for each part.
Stage lower_stage(const Problem& problem, const Tiled& tiled, Index working, bool allow_tf32);

}  // namespace einfold
