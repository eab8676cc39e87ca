// A SharedTask on its storages -> the calls of the drivers over ranks, and what became of each
// member.
#pragma once

#include "linalg/call/shared_task.h"
#include "linalg/ranks/team.h"

namespace einfold::linalg {

// As drive(), with this rank's storages. A batch with a member for each rank is dealt by members,
// and otherwise all ranks take one member at a time.
void drive_team(spmd::Team& team, const SharedTask& task, std::span<const Storage> storages);

}  // namespace einfold::linalg
