// Factorizations across several ranks. Both functions are collective.
#pragma once

#include "linalg/call/shared_task.h"
#include "runtime/call.h"

namespace einfold::linalg {

Report estimate_on_ranks(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                         const std::vector<Tensor>& results);
Report factorize_on_ranks(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                          const std::vector<Tensor>& results);

}  // namespace einfold::linalg
