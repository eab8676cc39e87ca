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
  const Diagnosis diagnosis = einfold::doctor(options);
  std::cout << (as_json ? diagnosis.json + "\n" : diagnosis.text) << std::flush;
  if (!diagnosis.healthy) throw Error(EINFOLD_ERROR_SETUP, "the doctor found an error.");
}

}  // namespace einfold::cli
