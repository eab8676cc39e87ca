// The time of a boxed product. The constants were fitted to 21,000 boxes of 1,300 products on an
// H100 and an H200, with a standard error of 10%.
#pragma once

#include "base/axes.h"
#include "device/gpu/box_params.h"

namespace einfold::gpu {

// Of one step.
double multiplication_cycles(const BoxParts& parts, int size, bool is_complex);

// With packing, and the adding up of shares. `bytes` are those of a, b and c.
double boxed_seconds(const BoxedParams& params, const std::array<double, 3>& bytes, int size,
                     bool is_complex);

}  // namespace einfold::gpu
