// The time of a boxed product. The constants were fitted to 23,000 boxes of 1,100 drawn products
// on an H100, with a standard error of 11%.
#pragma once

#include "base/axes.h"
#include "device/gpu/box_params.h"

namespace einfold::gpu {

// Of one step. It needs only the box's parts.
double multiplication_cycles(const BoxedParams& params, int size, bool is_complex);

// Of the kernel alone, without packing or adding up shares. `bytes` are those of a, b and c.
double boxed_seconds(const BoxedParams& params, const std::array<double, 3>& bytes, int size,
                     bool is_complex);

}  // namespace einfold::gpu
