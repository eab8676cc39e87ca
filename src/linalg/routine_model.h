// How long a routine takes, for the estimates in reports. No decision uses the estimate.
#pragma once

#include "linalg/matrix.h"
#include "machine/machine.h"

namespace einfold::linalg {

double routine_seconds(const DenseCall& call, const Matrix& first, double flops, const Rates& rates,
                       bool on_cpu);

}  // namespace einfold::linalg
