// The search for the box in which a product is modelled to be fastest.
#pragma once

#include "device/gpu/route.h"

namespace einfold::gpu {

// It tries about 15 boxes, and then `trials` more. The terms follow a's order.
std::optional<Route> search_boxes(const KernelSpec& spec, int trials);

// A bound on the workspace of what a search finds.
Index most_box_workspace(const KernelSpec& spec);

}  // namespace einfold::gpu
