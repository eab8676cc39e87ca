// Which devices and budgets a factorization gets.
#pragma once

#include "linalg/call/task.h"
#include "machine/discover.h"

namespace einfold::linalg {

Demand demand_of(const Task& task, const Settings& settings, bool forecast);

// Working copies go to --scratch also with a --checkpoint, which has copies of its own.
Settings without_checkpoint(Settings settings);

Machine machine_for(const Task& task, const Settings& settings, bool forecast);

}  // namespace einfold::linalg
