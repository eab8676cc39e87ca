// A caller's problem and tensors -> a checked description of a factorization.
#pragma once

#include "einfold/linalg.hpp"
#include "machine/settings.h"
#include "runtime/report.h"
#include "runtime/tensors.h"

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
  std::string title() const;
  Index members() const;
};

// With no results, it describes them.
Task make_task(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Settings& settings);

// Throws unless each of the task's tensors has data that can be used, and the results have storage
// of their own.
void check_addresses(const Task& task, std::span<const Tensor> operands,
                     std::span<const Tensor> results, const Settings& settings);

// `usage` is that of the drivers, which work on copies of the stores in the scratch folder.
Report::Outline outline_of(const Task& task, Usage usage, const Budgets& budgets);

// The results as OpenTensors takes them: a file gets its type and shape.
std::vector<Tensor> completed(const Task& task, std::vector<Tensor> results);

}  // namespace einfold::linalg
