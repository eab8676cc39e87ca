// `einfold doctor`: what this machine offers, what is wrong with it, and what to do.
#pragma once

#include <string>
#include <vector>

#include "einfold/options.hpp"

namespace einfold {

struct Diagnosis {
  bool healthy = true;  // no finding is an error
  std::string json{};
  std::string text{};

  // All ranks have the same findings, so the first alone should show them. One that could not
  // reach the others has only its own, and says why.
  int rank = 0;
  std::string why_cut_off{};
};

// Also runs small jobs on every device. A fault is a finding, not an exception. Under a launcher,
// all ranks must call it, unless the option "comm" says otherwise.
EINFOLD_API Diagnosis doctor(const Options& options = {});

// The same, for a front end whose options come from several places. Later ones win.
struct OptionLayer {
  std::string origin;  // such as "command line"
  Options options;
};
EINFOLD_API Diagnosis doctor_with(const std::vector<OptionLayer>& layers);

}  // namespace einfold
