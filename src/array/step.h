// One operation on arrays, as it waits to be run.
#pragma once

#include "array/data.h"
#include "array/functions.h"

namespace einfold::arrays {

struct Product;

// All of its views have one shape, unless it is a product. A reduction's result has the stride 0
// along the reduced axes.
struct Step {
  std::shared_ptr<const Context> context;
  const Function* function;  // null for a reduction
  DType dtype;               // the type in which the step computes
  std::vector<View> inputs;  // for argmin and argmax: the values and their positions
  View out;
  Reduction reduction = Reduction::sum;
  AxisSet reduced = 0;
  bool has_failed = false;
  std::weak_ptr<const void> thread{};        // identifies the thread that submitted the step
  std::shared_ptr<const Product> product{};  // of the inputs, in place of the function

  bool reduces() const { return function == nullptr; }
};

template <class Visit>
void for_each_base(const Step& step, const Visit& visit) {
  visit(*step.out.base);
  for (const View& input : step.inputs) {
    if (input.base) visit(*input.base);
  }
}

}  // namespace einfold::arrays
