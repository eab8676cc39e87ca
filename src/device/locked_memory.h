// The process's limit on memory that is locked in place.
#pragma once

#include <sys/resource.h>

#include "base/text.h"

namespace einfold {

// In bytes, or size_limit if there is none.
inline Index locked_memory_limit() {
  rlimit limit{};
  const bool is_limited = getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < size_limit;
  return is_limited ? static_cast<Index>(limit.rlim_cur) : size_limit;
}

inline std::string describe_limit(Index bytes) {
  return bytes < size_limit ? format_bytes(bytes) : "unlimited";
}

}  // namespace einfold
