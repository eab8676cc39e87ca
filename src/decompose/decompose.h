// The door of decompose.
#pragma once

#include "einfold/decompose.hpp"
#include "runtime/call.h"

namespace einfold::splitting {

// As einfold::decompose(). With no `allocate`, it is a dry run.
Decomposed split(Call call, std::string_view subscripts, const std::vector<Tensor>& operands,
                 const Decomposition& how, const AllocateFactor* allocate);

}  // namespace einfold::splitting
