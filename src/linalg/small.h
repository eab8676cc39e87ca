// Small matrices on a GPU. One kernel of our own checks, factors and stores a whole batch, where
// the vendor's routines take a dozen launches, and some take them for each member.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// One of the small_ routines of base/dense.h, with the operands that follow its status. They may be
// at any homes, and `a` needs no screening.
struct SmallProblem {
  Dense routine;
  DType dtype;
  Matrix a;
  Matrix first, second{}, third{};
  Index first_value = 0;
};

// Whether run_small() is the fastest way to solve this problem on this worker.
bool small_wins(const Worker& worker, const SmallProblem& given);

// `status` and `alarm` are in the worker's memory. `alarm` is set if any member fails.
void run_small(Worker& worker, const SmallProblem& given, const Matrix& status,
               const Matrix& alarm = {});

// Deals the batch to the workers, or else does nothing and returns false.
bool factor_small(Session& session, const SmallProblem& problem, const Matrix& status);

}  // namespace einfold::linalg
