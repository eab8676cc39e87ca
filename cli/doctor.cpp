// einfold doctor.
#include "einfold/doctor.hpp"

#include <iostream>

#include "commands.h"

namespace einfold::cli {

void doctor(Arguments arguments) {
  const bool as_json = arguments.take_switch("--json");
  Options options;
  if (const auto rest = arguments.finish(options); !rest.empty()) {
    fail_usage("doctor takes only options, and '" + rest.front() + "' is none.");
  }
  const Diagnosis diagnosis = doctor_with({{"command line", options}});
  if (diagnosis.rank != 0) {
    // Only rank 0 fails: if another rank did, the launcher would end rank 0 before it printed.
    if (diagnosis.why_cut_off.empty()) return;
    std::cerr << "einfold: rank " + std::to_string(diagnosis.rank) + ": " + diagnosis.why_cut_off +
                     "\n";
    return;
  }
  std::cout << (as_json ? diagnosis.json + "\n" : diagnosis.text) << std::flush;
  if (!diagnosis.healthy) throw Error(EINFOLD_ERROR_SETUP, "the doctor found an error.");
}

}  // namespace einfold::cli
