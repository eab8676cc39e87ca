// Short floats, which are float16 and bfloat16, in a GPU's sums and products. A kernel may read
// them as they are. It sums in float32, and either writes float32 or rounds once to its operands'
// type.
#pragma once

#include "base/dtype.h"
#include "device/gpu/portable.h"

namespace einfold::gpu {

inline bool is_short_type(DType dtype) { return accumulator_of(dtype) != dtype; }

// Other devices are given operands that have been widened to float32.
inline bool reads_short_floats(Place place) { return place != Place::host && !is_portable(place); }

// A kernel that writes short floats never adds to them, and sums at most this many terms, so that
// no route has to cut the sum into launches. Beside a longer sum, a separate rounding costs under
// 3%.
inline constexpr Index most_rounded_terms = Index{1} << 16;

}  // namespace einfold::gpu
