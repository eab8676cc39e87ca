// Which of a node's GPUs each of its ranks takes.
#pragma once

#include <vector>

namespace einfold {

// Returns each rank's GPUs, for ranks that all see the same GPUs. near[rank][gpu] says whether both
// are on one socket. With more ranks than GPUs each rank gets one GPU, and otherwise each GPU gets
// one rank. Either way the loads differ by at most one.
std::vector<std::vector<int>> deal_gpus(const std::vector<std::vector<bool>>& near);

// Whether hwloc places the GPU near this process's cores. True if that is unknown.
bool is_near_gpu(const char* bus_id);

}  // namespace einfold
