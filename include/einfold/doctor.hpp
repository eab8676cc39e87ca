// `einfold doctor`: what this machine offers, what is wrong with it, and what to do.
#pragma once

#include <string>

#include "einfold/options.hpp"

namespace einfold {

struct Diagnosis {
  bool healthy = true;  // no finding is an error
  std::string json{};
  std::string text{};
};

// Also runs small jobs on every device. A fault is a finding, not an exception. With several ranks,
// all must call it.
EINFOLD_API Diagnosis doctor(const Options& options = {});

}  // namespace einfold
