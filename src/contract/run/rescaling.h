// Runs a job step by step with the exponent of every value kept apart, so that none overflows.
#pragma once

#include "contract/run/executor.h"
#include "contract/schedule/report.h"
namespace einfold {

struct Outcome {
  Figures figures;
  Index exponent = 0;  // with --strip-exponent, the result is the output times this power of ten
};

// Runs the schedule's program, or with --strip-exponent its Stepwise form. The output then gets a
// mantissa whose largest real or imaginary part is from 1 to 10.
Outcome execute_schedule(const Schedule& schedule, const std::vector<Storage>& storages,
                         const RunControl& control, StageCheckpoint* checkpoint = nullptr);

}  // namespace einfold
