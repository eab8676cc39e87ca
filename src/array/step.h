// One operation on arrays, as it waits to be run.
#pragma once

#include "array/data.h"
#include "array/functions.h"

namespace einfold::arrays {

// All of its views have one shape. A reduction's result has the stride 0 along the reduced axes.
struct Step {
  std::shared_ptr<const Context> context;
  const Function* function;  // null for a reduction
  DType dtype;               // in which it computes
  std::vector<View> inputs;  // those of an arg-reduction are the values and their positions
  View out;
  Reduction reduction = Reduction::sum;
  AxisSet reduced = 0;
  bool has_failed = false;

  bool reduces() const { return function == nullptr; }
};

}  // namespace einfold::arrays
