// Finds the Group of the caller's communicator. If the program has not initialized MPI, einfold
// does so, and finalizes MPI at exit.
#pragma once

#include <memory>
#include <optional>

#include "ranks/group.h"

namespace einfold {

inline constexpr Index world_comm = EINFOLD_MPI_WORLD;

// `comm` is world_comm or a Fortran handle. The first call for a communicator is collective. With
// none, and for the world outside an MPI job, the group is this process alone.
std::shared_ptr<Group> join_group(std::optional<Index> comm);

}  // namespace einfold
