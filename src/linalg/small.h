// Small matrices on a GPU. One kernel of our own checks, factors and stores a whole batch. The
// vendor's routines take a dozen launches, in some cases for each member.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// A call of a small_ routine of base/dense.h. `first` to `third` are the operands that follow
// `status` there. The matrices may be in any memory or file, and `a` needs no screening.
struct SmallProblem {
  Dense routine;
  DType dtype;
  Matrix a;
  Matrix first, second{}, third{};
  Index first_value = 0;
};

// Whether run_small() is the fastest way to solve this problem on this worker.
bool small_wins(const Worker& worker, const SmallProblem& given);

// `status` and `failed_flag` are in the worker's memory. `failed_flag` is set if any member fails.
void run_small(Worker& worker, const SmallProblem& given, const Matrix& status,
               const Matrix& failed_flag = {});

// Factors the batch on the workers, or returns false if the small kernel is slower or does not fit.
bool factor_small(Session& session, const SmallProblem& problem, const Matrix& status);

}  // namespace einfold::linalg
