// Runs a SharedTask: calls the distributed drivers, and reports each member's status.
#pragma once

#include "linalg/call/shared_task.h"
#include "linalg/ranks/team.h"

namespace einfold::linalg {

// As drive(), with this rank's storages. With at least as many members as ranks, the batch is split
// among the ranks. Otherwise all ranks factor each member together.
void drive_team(spmd::Team& team, const SharedTask& task, std::span<const Storage> storages);

}  // namespace einfold::linalg
