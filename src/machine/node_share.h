// This process's part of its node: which GPUs it takes, and its share of their memory, the host's
// and the cores.
#pragma once

#include "base/shortage.h"
#include "machine/discover.h"
#include "ranks/group.h"

namespace einfold {

struct NodeShare {
  std::vector<DeviceId> devices{};  // the CPU, if this process has no GPU

  // How many ranks share this process's busiest GPU, its node, and its cores.
  int device_sharers = 1;
  int host_sharers = 1;
  int thread_sharers = 1;

  // This rank's share of what was free before any rank allocated. Set by with_node_share().
  std::optional<Index> device_free{};
  std::optional<Index> host_free{};
};

// The share according to the launcher's environment variables alone, with no communication.
NodeShare share_by_launcher(std::vector<DeviceId> visible, const Settings& settings,
                            const Demand& demand);

// Collective. The result has a node_share, this rank's part of each budget, and no `comm`, so
// discover_machine() and other local code can treat it as the settings of a single process.
Settings with_node_share(Settings settings, Group& group, const Demand& demand);

// How many ranks share the budget of this tier. Only with_node_share() makes that more than 1.
int sharers_of(const Settings& settings, Tier tier);

// Runs `work`, and adds to a Shortage that its figures are one rank's share.
void explain_shares(const Settings& settings, const std::function<void()>& work);

}  // namespace einfold
