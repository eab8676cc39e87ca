// Which GPUs can copy to each other without the host's memory.
#pragma once

#include <vector>

#include "device/device.h"

namespace einfold {

// Whether queues of `device` can copy from and to the memory of `other`, a GPU that is not itself.
bool are_peers(DeviceId device, DeviceId other);

// The GPUs of these ordinals. To test on one card what only several would do, EINFOLD_SPLIT_GPU
// makes each repeat of an ordinal a device of its own: a peer if it is "peer", and none if "host".
std::vector<DeviceId> gpus_of(Place place, const std::vector<int>& ordinals);

}  // namespace einfold
