#include "contract/spread/common_exponent.h"

#include <cmath>

#include "contract/run/floating.h"

namespace einfold {
namespace {

Floating values_of(const TensorView& chunk) {
  return {chunk.storage.memory, chunk.box.volume(), chunk.dtype, 1};
}

}  // namespace

Index CommonExponent::magnitude(const TensorView& part) {
  Index largest = of_zeros;
  redistributor_.read(part, part.dtype, [&](const TensorView& chunk) {
    Floating copy = values_of(chunk);
    const double fraction = copy.normalize();
    if (fraction == 0) return;
    const long double digits =
        std::log10(std::ldexp(0.0L + fraction, static_cast<int>(copy.exponent)));
    largest = std::max<Index>(largest, std::lround(std::floor(digits)));
  });
  return largest;
}

void CommonExponent::shift(const TensorView& part, Index digits) {
  if (digits == 0) return;
  // Past these limits there are only zeros, infinities and NaNs, which are to stay so.
  const double factor = std::pow(10.0, std::clamp<Index>(digits, -323, 308));
  redistributor_.read(part, part.dtype, [&](const TensorView& chunk) {
    values_of(chunk).multiply(factor);
    redistributor_.move(chunk, part.window(chunk.box));
  });
}

void CommonExponent::align(const std::optional<TensorView>& term, Index exponent,
                           const TensorView& sum) {
  const bool counts = term && magnitude(*term) != of_zeros;
  const Index common = std::max(group_.largest(counts ? exponent : of_zeros), exponent_);
  if (exponent_ != of_zeros) shift(sum, exponent_ - common);
  if (term && counts) shift(*term, exponent - common);
  exponent_ = common;
}

Index CommonExponent::normalize(const TensorView& sum) {
  const Index digits = group_.largest(magnitude(sum));
  if (digits == of_zeros) return 0;
  shift(sum, -digits);
  return exponent_ + digits;
}

}  // namespace einfold
