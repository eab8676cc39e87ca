// Dense routines on the simulated GPUs.
#pragma once

#include "base/dense.h"
#include "sim/simulator.h"

namespace einfold::sim {

Index dense_workspace(const DenseCall& call);

// Checks the call's addresses against the device, and returns the work for its queue.
std::function<void()> dense_work(Simulator& simulator, int device, const DenseCall& call);

}  // namespace einfold::sim
