// Finds the state of the host memory behind a contraction's tensors, for its estimate.
#pragma once

#include "contract/schedule/estimate.h"

namespace einfold {

// For each operand and the output, or nothing if the job streams too little for them to matter.
// `out` is null if the caller has yet to allocate it.
std::vector<Pages> pages_of(const Schedule& schedule, std::span<const Tensor> operands,
                            const Tensor* out);

}  // namespace einfold
