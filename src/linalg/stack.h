// A stack allocator for one memory's share of a budget. In a dry run it has no memory behind it,
// and only counts bytes.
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

  // A forecast lists allocations in `items`, for the Shortage. Items below `used` are live.
  bool itemizes = false;
  std::vector<Matrix> items{};

  Index available() const { return round_down(capacity - used, alignment); }
  Matrix allocate(DType dtype, Index rows, Index columns, Index members);
};

}  // namespace einfold::linalg
