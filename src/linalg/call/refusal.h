// The steps of a factorization's call that one process and several ranks have in common.
#pragma once

#include "linalg/call/task.h"
#include "linalg/stack.h"
#include "machine/machine.h"

namespace einfold::linalg {

// Makes a dry run on that machine, and returns what it lacks, if anything.
using Trial = std::function<std::optional<Shortage>(const Machine&)>;

// The largest number up to `bytes` that has four significant bits. A call whose budget fails tries
// the round ones below it, so that any budget above one that a refusal names will do.
Index round_budget(Index bytes);

// Finds the least round budget that would do, and throws a BudgetError with it.
[[noreturn]] void refuse(const Task& task, Machine machine, const Shortage& shortage,
                         const Trial& try_on);

double rcond_of(const Task& task);

// A member's index in the batch, from its position in C order.
Shape member_index(const Shape& batch, Index position);

// Throws the error for a member's status. An entry that is not finite is in `operand`.
[[noreturn]] void fail_member(const Task& task, Index position, Index status, size_t operand);

}  // namespace einfold::linalg
