// A caller's problem and tensors -> a checked description of a factorization.
#pragma once

#include "contract/request.h"
#include "einfold/linalg.hpp"

namespace einfold::linalg {

// An operand or a result. Its last `core_rank` dimensions are one member's, and the rest the batch.
struct Role {
  std::string name;
  int core_ndim;
  Tensor tensor;  // with its strides
};

struct Task {
  Problem problem;
  DType dtype;  // in which it works
  Shape batch;
  Index m, n;
  std::vector<Role> operands;
  std::vector<Role> results;  // the status is the last, if it is wanted

  std::string_view name() const;
  Index members() const;
};

// With no results, it describes them.
Task make_task(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Settings& settings);

// Throws unless every tensor has data that can be used, and the results have storage of their own.
void check_addresses(const Task& task, const Settings& settings);

}  // namespace einfold::linalg
