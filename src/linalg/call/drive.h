// Runs a Task: calls the drivers on its batch, and reports each member's status.
#pragma once

#include "linalg/call/task.h"
#include "linalg/session.h"

namespace einfold::linalg {

// `storages` are the operands' and then the results'. A dry run needs none. A member that fails
// throws, unless the task has a status.
void drive(Session& session, const Task& task, std::span<const Storage> storages);

// The same for the one member at this position in the batch, whose matrices may be sharded.
void drive_member(Session& session, const Task& task, std::vector<Matrix> tensors, Index position);

}  // namespace einfold::linalg
