// This process's part of its node: which GPUs it takes, and its share of their memory, the host's
// and the cores.
#pragma once

#include "base/shortage.h"
#include "machine/discover.h"
#include "ranks/group.h"

namespace einfold {

struct NodeShare {
  std::vector<DeviceId> devices{};  // the CPU, if it has no GPU

  // How many ranks share its busiest GPU, its node, and its cores.
  int device_sharers = 1;
  int host_sharers = 1;
  int thread_sharers = 1;

  // Its shares of what was free before any of them allocated, if the ranks have told each other.
  std::optional<Index> device_free{};
  std::optional<Index> host_free{};
};

// From the launcher's word alone, for a call that stays local.
NodeShare share_by_launcher(std::vector<DeviceId> visible, const Settings& settings,
                            const Demand& demand);

// Collective. The result has a seat, this rank's shares of the budgets, and no `comm`, so that
// discover_machine() and all that is local work on it as in one process.
Settings with_node_share(Settings settings, Group& group, const Demand& demand);

// How many ranks share the budget of this tier. Only with_node_share() makes that more than 1.
int sharers_of(const Settings& settings, Tier tier);

// Runs `work`, and adds to a Shortage that its figures are one rank's share.
void explain_shares(const Settings& settings, const std::function<void()>& work);

}  // namespace einfold
