// The steps of the doctor's examination. Each records problems in the notes instead of throwing.
#pragma once

#include "doctor/notes.h"
#include "einfold/doctor.hpp"
#include "machine/machine.h"
#include "machine/settings.h"
#include "ranks/group.h"

namespace einfold::examination {

// host.cpp
void examine_host(Notes& notes);
void examine_scratch(const std::string& folder, Notes& notes);
void try_locking(Notes& notes);

// gpus.cpp
void examine_plugins(const Settings& settings, Notes& notes);
std::vector<DeviceId> examine_gpus(const std::vector<DeviceId>& devices,
                                   Notes& notes);  // returns those that work

// trials.cpp
void run_trials(const std::vector<DeviceId>& gpus, const Settings& settings, Notes& notes);

// ranks.cpp. These are collective. The group is this process alone if the ranks cannot meet.
std::shared_ptr<Group> meet_ranks(std::optional<Index> comm, Notes& notes);
void compare_ranks(Group& group, const Machine& machine, Notes& notes);

}  // namespace einfold::examination
