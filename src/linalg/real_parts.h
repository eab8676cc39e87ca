// Lets a real matrix act on complex columns, at half the flops of a complex one.
#pragma once

#include "linalg/slabs.h"

namespace einfold::linalg {

// Calls change() with the slabs, or if `dtype` is real and they are not, with their real and
// imaginary parts side by side. Those are then put back.
void in_type(std::span<const Slab> slabs, DType dtype,
             const std::function<void(std::span<const Slab>)>& change);

}  // namespace einfold::linalg
