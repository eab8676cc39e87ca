// A contraction's sparse operands: what the planner is told of them, and how a run opens them.
#pragma once

#include "contract/schedule/job.h"
#include "machine/settings.h"

namespace einfold {

// Those whose entries are worth following, with no fibres counted. Any other is made dense.
std::vector<Sparsity> list_sparse(const Job& job, std::span<const Tensor> operands);

// Sets job.sparse to those, with their counts.
void describe_sparse(Job& job, std::span<const Tensor> operands, const Settings& settings);

// The operands, with each sparse one's entries to be sorted as the planned job expects.
std::vector<Tensor> in_planned_order(const Job& job, std::vector<Tensor> operands);

}  // namespace einfold
