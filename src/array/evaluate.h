// Runs a fused formula as a pass, and then the passes that join its partial results.
#pragma once

#include "array/fusion.h"

namespace einfold::arrays {

// False, with nothing done, if the formula is too long for one kernel, or its delayed results have
// no room. The windows must have homes. With ranks, all of this is collective.
bool evaluate(Fusion fusion, const Context& context, bool on_host = false);

// Whether evaluate() is sure to take it, whatever its shape.
bool fits_a_kernel(const Fusion& fusion);

// Copies and casts now, with a GPU kernel only if a view is on a GPU. The views must not overlap.
void copy_now(const View& from, const View& to, const Context& context);

// Moves the base, as elements of `dtype`, to new storage. False if `homes` has no room.
bool relocate(const std::shared_ptr<ArrayData>& base, DType dtype, Homes homes,
              const Context& context);

}  // namespace einfold::arrays
