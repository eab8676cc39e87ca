// Makes one of the core's calls fail: to the system, through the linker's --wrap, or to a
// simulated GPU.
#pragma once

#include <optional>
#include <string_view>

#include "base/sizes.h"
#include "support/testing.h"

namespace einfold {

class ScopedFault {
 public:
  // The `number`-th call of a kind from now on, counted from 1 over all threads. The kinds are
  // "write", "arena" (in host memory), "new", and those of EINFOLD_SIM_FAIL.
  ScopedFault(std::string_view kind, Index number);
  ScopedFault(const ScopedFault&) = delete;
  ScopedFault& operator=(const ScopedFault&) = delete;
  ~ScopedFault();

  // Nothing for a simulated GPU, which does not tell.
  std::optional<bool> has_struck() const;

 private:
  std::optional<ScopedVariable> simulated_;
};

}  // namespace einfold
