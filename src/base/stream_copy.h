// memcpy for data that the CPU will not read again soon.
#pragma once

#include <cstddef>

#include "base/sizes.h"

namespace einfold {

// Ordinary stores first read each line of the target, which is a third of a copy's memory traffic.
// This bypasses the cache where the processor allows, and the copy is long enough to gain.
void stream_copy(std::byte* target, const std::byte* source, Index bytes);

}  // namespace einfold
