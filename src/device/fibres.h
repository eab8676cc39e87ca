// Products that follow the fibres of a sparse tensor, on any device.
#pragma once

#include "base/fibres.h"
#include "device/device.h"

namespace einfold {

void multiply_fibres(const Queue& queue, const FibreProduct& product);

// Waits for the queue.
bool are_fibres_sound(const Queue& queue, const FibreCheck& check);

// The workspace with which a product runs fastest on this kind of device. It reads no address and
// touches no GPU, and does not shrink as `parents` and `children` grow.
Index wanted_workspace(Place place, const FibreProduct& product);

}  // namespace einfold
