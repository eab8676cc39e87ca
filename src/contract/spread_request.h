// Each rank's tensors -> the job of all, once they are known to make the same call.
#pragma once

#include "contract/compiled.h"
#include "contract/spread/spread.h"

namespace einfold {

struct GatheredRequest {
  SpreadJob job;  // but for its ranks and its machine
  Tensor result;  // this rank's, complete but for its data and its path
};

// Collective.
GatheredRequest gather_request(Group& group, const Call& call, const Einsum& einsum);

}  // namespace einfold
