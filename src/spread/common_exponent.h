// For --strip-exponent: the power of ten that all ranks' blocks of a sum have in common.
#pragma once

#include <optional>

#include "spread/mover.h"

namespace einfold {

// Both functions are collective.
class CommonExponent {
 public:
  CommonExponent(Group& group, Mover& mover) : group_(group), mover_(mover) {}

  // Rescales `term`, which is dense in host memory and has that exponent, or the sum, or both.
  void align(const std::optional<TensorPart>& term, Index exponent, const TensorPart& sum);

  // Brings the sum's largest real or imaginary part to between 1 and 10, and returns the exponent.
  Index normalize(const TensorPart& sum);

 private:
  static constexpr Index of_zeros = -size_limit;

  // The power of ten of the largest finite part on this rank.
  Index magnitude(const TensorPart& part);
  void shift(const TensorPart& part, Index digits);

  Group& group_;
  Mover& mover_;
  Index exponent_ = of_zeros;
};

}  // namespace einfold
