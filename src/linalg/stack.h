// One memory's share of a budget, handed out as a stack. It counts the same with no memory behind
// it.
#pragma once

#include "linalg/matrix.h"
#include "runtime/allowance.h"

namespace einfold::linalg {

struct Stack {
  static constexpr Index alignment = 256;

  Storage storage{};
  Index capacity = 0;
  Index used = 0;
  Index peak = 0;
  Index backed = size_limit;  // the bytes that exist, once the dry run has said how many

  // In a forecast, the latest matrices to start at rising offsets. Those below `used` are in use.
  bool itemizes = false;
  std::vector<Matrix> items{};

  Index available() const { return round_down(capacity - used, alignment); }
  Matrix allocate(DType dtype, Index rows, Index columns, Index members);
};

}  // namespace einfold::linalg
