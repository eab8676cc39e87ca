// Budget errors, numerical errors and helpers, shared by single-process and multi-rank calls.
#pragma once

#include "linalg/call/task.h"
#include "linalg/cutoff.h"
#include "machine/machine.h"

namespace einfold::linalg {

// Makes a dry run on the given machine, and returns the shortage if the task does not fit.
using Trial = std::function<std::optional<Shortage>(const Machine&)>;

// Rounds `bytes` down to four significant bits. A call that does not fit retries with such round
// budgets below its own, so any budget above the figure in a BudgetError also works.
Index round_budget(Index bytes);

// Finds the least round budget that would do, and throws a BudgetError with it.
[[noreturn]] void refuse(const Task& task, Machine machine, const Shortage& shortage,
                         const Trial& try_on);

Tolerance tolerance_of(const Task& task);

// A member's index in the batch, from its position in C order.
Shape member_index(const Shape& batch, Index position);

// Throws the error for a member's status. `operand` numbers the operand that the message names.
[[noreturn]] void fail_member(const Task& task, Index position, Index status, size_t operand);

}  // namespace einfold::linalg
