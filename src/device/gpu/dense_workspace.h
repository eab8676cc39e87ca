// The workspace that cuSOLVER asks for, for simulated GPUs and for plans about absent ones.
#pragma once

#include "device/gpu/small_plan.h"

namespace einfold::gpu {

Index modelled_workspace(const DenseCall& call, const small::Chip& chip = small::simulated_chip);

// What it asks for beside that, whatever the size. Simulated GPUs do without, so that tests can be
// small.
Index fixed_workspace(const DenseCall& call);

}  // namespace einfold::gpu
