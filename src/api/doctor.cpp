#include "einfold/doctor.hpp"

#include "base/json.h"
#include "base/text.h"
#include "device/plugins.h"

namespace einfold {

Diagnosis doctor(const Options& /*options*/) {
  const DeviceCensus gpus = count_devices(Place::cuda);
  const Json facts = Json::Object{{"healthy", true},
                                  {"build", Json::Object{{"version", einfold_version()}}},
                                  {"findings", Json::Array{}}};
  return {.json = facts.dump(),
          .text = concat("einfold ", einfold_version(), " sees ", counted(gpus.count, "GPU"), ". ",
                         gpus.reason, "\n")};
}

}  // namespace einfold
