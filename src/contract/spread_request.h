// Checks that all ranks make the same call, and combines their tensors into one SpreadJob.
#pragma once

#include "contract/compiled.h"
#include "contract/spread/spread.h"

namespace einfold {

struct GatheredRequest {
  SpreadJob job;  // `ranks` and `machine` are not set
  Tensor result;  // this rank's part; `data` and `path` are not set
};

// Collective.
GatheredRequest gather_request(Group& group, const Call& call, const Einsum& einsum);

}  // namespace einfold
