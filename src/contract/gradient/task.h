// Checks a caller's request for gradients, and turns it into what the planner of the sweep sees.
#pragma once

#include "contract/request.h"
#include "einfold/gradient.hpp"

namespace einfold::gradient {

// One term of a result: the gradient of an operand, or for the cotangent's number the value.
struct Part {
  int input;
  int result;
  bool conjugated = false;
};

struct CallTensors {
  std::vector<Tensor> inputs;   // the operands, then the cotangent
  std::vector<Tensor> results;  // the gradients, then any value. None is marked as conjugated.
  std::vector<Part> parts;

  int cotangent() const { return count_of(inputs) - 1; }
};

// Gives each file among the results its shape and type. `planned` describes the result.
CallTensors gather_tensors(const std::vector<Tensor>& operands, const Derivatives& derivatives,
                           const Tensor& planned);

// Whether it is the cotangent that stands for 1, where the caller has given none.
bool is_unit_cotangent(const Tensor& tensor);

// Throws if a tensor has no data, or if a result shares memory with another tensor.
void check_addresses(const CallTensors& tensors);

struct Task {
  Job job;
  DType result_type;
  CallTensors layouts;             // without data
  std::vector<Sparsity> sparse{};  // the operands that must not be made dense

  // The cotangent has the output's.
  const Term& term_of(int input) const {
    return input < layouts.cotangent() ? job.expression.inputs[input] : job.expression.output;
  }
  bool is_empty() const { return std::ranges::count(job.expression.extents, 0) > 0; }

  // Only a complex number has a conjugate to take.
  bool conjugates(const Tensor& tensor, bool marked) const {
    return marked && kind_of(job.work_type) == Kind::complex &&
           kind_of(tensor.dtype) == Kind::complex;
  }
};

Task make_task(const Subscripts& subscripts, const CallTensors& tensors, const Settings& settings);

}  // namespace einfold::gradient
