// The entry points of the factorizations: a call is checked, sized by a dry run, and then run.
#pragma once

#include "einfold/linalg.hpp"
#include "runtime/call.h"

namespace einfold::linalg {

// As describe_results(), dry_run() and run() in einfold/linalg.hpp.
//
// Here an svd of one matrix may have a function too, for a truncation. `s` then gets all the
// singular values, whatever the subset, which starts at 0. The function may be called with them, to
// mark the leading ones with 1. The other ones' vectors may then be left with anything.
std::vector<Tensor> describe(Call call, const Problem& problem,
                             const std::vector<Tensor>& operands);
Report estimate(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                const std::vector<Tensor>& results);
Report factorize(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                 const std::vector<Tensor>& results);

void forget_plans();

}  // namespace einfold::linalg
