// How much host memory this process may still take.
#pragma once

#include <filesystem>

#include "base/sizes.h"

namespace einfold::cpu {

// The least of what the kernel calls available, what the enclosing cgroups leave, and what the
// limit on address space leaves. Tests give another `root` for /proc and /sys.
Index free_host_memory(const std::filesystem::path& root = "/");

}  // namespace einfold::cpu
