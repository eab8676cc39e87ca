// Deals a task to the ranks.
#pragma once

#include "linalg/call/shared_task.h"
#include "linalg/session.h"

namespace einfold::linalg {

// As drive(), with this rank's storages. With at least as many members as ranks, each member is
// factored by a single rank. Otherwise all ranks factor each member together.
void deal_task(Team& team, const SharedTask& task, std::span<const Storage> storages);

}  // namespace einfold::linalg
