// Runs a job step by step with the exponent of every value kept apart, so that none overflows.
#pragma once

#include "contract/schedule/stepwise.h"
#include "einfold/einfold.hpp"
#include "store/storage.h"

namespace einfold {

// The output gets a mantissa whose largest real or imaginary part is from 1 to 10, and the report
// the power of ten.
Report execute_rescaled(const Job& job, const Stepwise& stepwise,
                        const std::vector<Storage>& storages, const RunControl& control);

}  // namespace einfold
