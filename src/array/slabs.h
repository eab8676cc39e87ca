// Gives each GPU the part of a pass whose elements it holds.
#pragma once

#include "array/pass.h"

namespace einfold::arrays {

// Cuts the pass's region wherever a window passes from one stripe to the next. Most of the region
// then needs no copy, and the thin slabs between two GPUs fetch their halos. Sets the workers, the
// axis, and the slabs but for their blocks. False if no striped array dominates the pass.
bool cut_along_stripes(const Pass& pass, const Context& context, Tiling& tiling);

}  // namespace einfold::arrays
