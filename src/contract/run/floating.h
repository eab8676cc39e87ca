// Dense floating-point values in host memory, with a binary exponent of their own.
#pragma once

#include <functional>

#include "base/dtype.h"
#include "store/storage.h"

namespace einfold {

struct Floating {
  // The exponent of all-zero data. Stays below every real exponent, even after a few additions.
  static constexpr Index zero_exponent = -size_limit;

  std::byte* data;
  Index elements;
  DType dtype;  // float32, float64 or their complex types
  int threads;
  Index exponent = 0;  // the values are data * 2^exponent

  // Scales the data exactly, so that the largest finite real or imaginary part is from 1/2 to 1.
  // Returns that part, or 0.
  double normalize();

  void add(const Floating& other);  // `other` may have a narrower type

  // multiply() and conjugate() leave `exponent` unchanged.
  void multiply(double factor) const;
  void conjugate() const;  // of a complex type
};

// As Floating::normalize(), for `values` that lie at `offset` in a file and have no `data`.
// Calls `poll` between pieces.
void normalize_in_file(Floating& values, const File& file, Index offset,
                       const std::function<void()>& poll);

}  // namespace einfold
