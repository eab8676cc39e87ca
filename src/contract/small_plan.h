// Plans a small job in core in a few microseconds. Whatever does not depend on the extents and
// strides is cached, and the full Schedule is compiled only if the report's details are read.
#pragma once

#include "contract/request.h"
#include "contract/schedule/direct.h"
#include "runtime/call.h"

namespace einfold {

struct SmallPlan {
  Tensor result;
  std::shared_ptr<const Machine> machine;
  DirectProgram program;
  Report report;
};

// Nothing for a job that needs the planner. Any error is the one that the planner would throw.
std::optional<SmallPlan> plan_small(const Call& call, const Einsum& einsum);

void forget_patterns();

}  // namespace einfold
