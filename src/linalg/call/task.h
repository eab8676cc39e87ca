// Checks a caller's problem and tensors, and describes the factorization as a Task.
#pragma once

#include "einfold/linalg.hpp"
#include "linalg/vendor_limits.h"
#include "machine/settings.h"
#include "runtime/report.h"
#include "runtime/tensors.h"

namespace einfold::linalg {

// See Task::is_tiny_single().
inline constexpr Index most_widened_elements = 512;

// An operand or a result. The last `core_ndim` axes form one member, and the rest are the batch.
struct Role {
  std::string name;
  int core_ndim;
  Tensor tensor;  // its strides are always filled in
};

struct Task {
  Problem problem;
  DType dtype;  // the type of the arithmetic
  Shape batch;
  Index m, n;
  std::vector<Role> operands;
  std::vector<Role> results;  // the status is the last, if it is wanted
  bool stays_single = false;  // lstsq or pinv has no room for double precision
  std::shared_ptr<VendorLimits> limits = std::make_shared<VendorLimits>();  // shared by copies

  std::string_view name() const;
  std::string title() const;
  Index members() const;
  bool finds_rank() const {
    return problem.operation == Operation::lstsq || problem.operation == Operation::pinv;
  }

  bool is_generalized() const {
    return problem.operation <= Operation::eigvalsh && operands.size() == 2;
  }

  // Whether the second operand is a right side, whose shape the first result has too.
  bool has_right_side() const { return operands.size() == 2 && !is_generalized(); }

  // Whether a status above 0 is a pivot.
  bool has_pivots() const;

  // NumPy computes single precision in double. On tiny operands that costs next to nothing.
  bool is_tiny_single() const;
};

// If `results` is empty, the Task describes the results that the caller should allocate.
Task make_task(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Settings& settings);

// Throws unless each of the task's tensors has data that can be used, and the results have storage
// of their own.
void check_addresses(const Task& task, std::span<const Tensor> operands,
                     std::span<const Tensor> results, const Settings& settings);

// Adds the scratch copies of store-backed tensors to `usage`, which counts only the drivers.
Report::Outline outline_of(const Task& task, Usage usage, const Budgets& budgets);

// The results as OpenTensors takes them: a file gets its type and shape.
std::vector<Tensor> completed(const Task& task, std::vector<Tensor> results);

}  // namespace einfold::linalg
