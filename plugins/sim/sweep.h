// The simulated GPUs' array kernel: the CPU's, with every operand checked against the device.
#pragma once

#include "base/formula.h"
#include "sim/simulator.h"

namespace einfold::sim {

std::function<void()> sweep_work(Simulator& simulator, int device, const formula::Sweep& sweep);

}  // namespace einfold::sim
