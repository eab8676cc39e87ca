// The workspace that cuSOLVER asks for, for simulated GPUs and for plans about absent ones.
#pragma once

#include "base/dense.h"

namespace einfold::gpu {

Index modelled_workspace(const DenseCall& call);

}  // namespace einfold::gpu
