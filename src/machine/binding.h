// Which of a node's GPUs each of its ranks takes.
#pragma once

#include <vector>

namespace einfold {

// For ranks that all see the same GPUs; near[rank][gpu] says whether the two are on one socket.
// With more ranks than GPUs each takes one, and otherwise each GPU goes to one rank. Either way the
// numbers differ by one at most. Returns the GPUs of each rank.
std::vector<std::vector<int>> deal_gpus(const std::vector<std::vector<bool>>& near);

// By hwloc, for the cores of this process. True if there is no telling.
bool is_near_gpu(const char* bus_id);

}  // namespace einfold
