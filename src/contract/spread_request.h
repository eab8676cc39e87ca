// Checks that all ranks make the same call, and combines their tensors into one SpreadJob.
#pragma once

#include "contract/compiled.h"
#include "contract/spread/spread.h"

namespace einfold {

// Collective. The job's `ranks` and `machine` are not set. `result` gets this rank's part of the
// result, without data or a path.
SpreadJob gather_request(Group& group, const Call& call, const Einsum& einsum, Tensor& result);

}  // namespace einfold
