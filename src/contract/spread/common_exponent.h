// For --strip-exponent: the power of ten that all ranks' blocks of a sum have in common.
#pragma once

#include <optional>

#include "runtime/redistributor.h"

namespace einfold {

// Both functions are collective.
class CommonExponent {
 public:
  CommonExponent(Group& group, Redistributor& redistributor)
      : group_(group), redistributor_(redistributor) {}

  // Rescales `sum` and `term` to one exponent. `term` is dense in host memory and has `exponent`.
  void align(const std::optional<TensorView>& term, Index exponent, const TensorView& sum);

  // Brings the sum's largest real or imaginary part to between 1 and 10, and returns the exponent.
  Index normalize(const TensorView& sum);

 private:
  static constexpr Index of_zeros = -size_limit;

  // The power of ten of the largest finite part on this rank.
  Index magnitude(const TensorView& part);
  void shift(const TensorView& part, Index digits);

  Group& group_;
  Redistributor& redistributor_;
  Index exponent_ = of_zeros;
};

}  // namespace einfold
