// What a contraction asks of an output that is packed.
#pragma once

#include "runtime/call.h"

namespace einfold {

// The output with its type, which a file takes from the result. Throws if packing might drop
// elements that differ: unless the operands are only described, its symmetry must follow from them.
// With ranks it is collective, since operands may be one tensor on some ranks only.
Tensor checked_packed_output(Call call, const Subscripts& subscripts,
                             const std::vector<Tensor>& operands, const Tensor& out);

}  // namespace einfold
