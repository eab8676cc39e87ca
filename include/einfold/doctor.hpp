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

  // All ranks get the same findings, so only rank 0 should show them. A rank that could not reach
  // the others has only its own findings, and gives the reason in `why_cut_off`.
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
