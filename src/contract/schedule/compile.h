// Job + Tree + Machine -> Program. It touches no device and no data.
#pragma once

#include "contract/schedule/program.h"
#include "path/tree.h"

namespace einfold {

// Two cores do this many multiplications in some 20 ms, a fraction of the time to start a GPU.
inline constexpr double cpu_multiplications = 1e9;

// A job that fits and is modelled to take less than this is not worth a search for loops.
inline constexpr double least_tiled_seconds = 2e-3;

// Throws BudgetError, with the least budget that would do, if the job does not fit.
Program compile(const Job& job, const Tree& tree, const Machine& machine,
                const Deadline& deadline = Deadline());

// Nothing if the job does not fit. That is much quicker to learn than the least budget.
std::optional<Program> try_compile(const Job& job, const Tree& tree, const Machine& machine,
                                   const Deadline& deadline);

// Throws the BudgetError for a job that try_compile() could not fit.
[[noreturn]] void refuse_unfit(const Job& job, const Tree& tree, const Machine& machine,
                               const Deadline& deadline);

// The job as one in-core stage, whatever the budgets. The only loops are over the kept slices.
Program compile_untiled(const Job& job, const Tree& tree, const Machine& machine);

// The modelled seconds, with penalties for idle devices, long kernels and host intermediates.
double score_of(const Program& program);

}  // namespace einfold
