#include "base/sizes.h"

#include <algorithm>

#include "base/errors.h"

namespace einfold {

Index checked_volume(std::span<const Index> shape, Index unit, std::string_view what) {
  Index volume = unit;
  bool empty = false;
  for (const Index extent : shape) {
    if (extent < 0) fail_value(what, " has a negative extent in its shape ", format_shape(shape));
    empty = empty || extent == 0;
    if (__builtin_mul_overflow(volume, std::max<Index>(extent, 1), &volume) ||
        volume > size_limit) {
      fail_value(what, " of shape ", format_shape(shape), " is larger than 2^61 bytes.");
    }
  }
  return empty ? 0 : volume;
}

std::vector<Index> c_order_strides(std::span<const Index> shape) {
  std::vector<Index> strides(shape.size());
  Index stride = 1;
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

}  // namespace einfold
