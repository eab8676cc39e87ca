// The simulated GPUs' product of fibres: the CPU's, with every access checked against the device.
#pragma once

#include "base/fibres.h"
#include "sim/simulator.h"

namespace einfold::sim {

std::function<void()> fibre_work(const Allocations& memory, FibreProduct product);
bool are_fibres_sound(const Allocations& memory, FibreCheck check);

}  // namespace einfold::sim
