// The entry point of reverse mode. It takes the tree of a planned contraction, and runs its reverse
// as a sweep in core or as separate steps, whichever the model finds faster.
#pragma once

#include "contract/contraction.h"
#include "einfold/gradient.hpp"

namespace einfold::gradient {

Report differentiate(Call call, const Contraction& planned, const std::vector<Tensor>& given,
                     const Derivatives& derivatives);
Report differentiate(const Call& call, const Subscripts& subscripts,
                     const std::vector<Tensor>& operands, const Derivatives& derivatives);

Report estimate(Call call, const Contraction& planned, std::vector<int> gradient_of);

void forget_plans();

}  // namespace einfold::gradient
