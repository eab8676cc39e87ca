// The workspace that cuSOLVER asks for, for simulated GPUs and for plans about absent ones.
#pragma once

#include "base/dense.h"

namespace einfold::gpu {

Index modelled_workspace(const DenseCall& call);

// What it asks for beside that, whatever the size. Simulated GPUs do without, so that tests can be
// small.
Index fixed_workspace(const DenseCall& call);

}  // namespace einfold::gpu
