// A range of iterations, slices or elements.
#pragma once

#include "base/sizes.h"

namespace einfold {

// The numbers from `begin` up to, but not including, `end`.
struct Span {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
  bool empty() const { return end <= begin; }
};

}  // namespace einfold
