// The one tensor view of all engines: elements of a type, laid out by strides over a store.
//
// `Store` says where the first element is. It is a Storage for work that is under way (TensorView),
// a storage's number in a plan (Home), and an array's base, which may still move (View). The shape
// is an argument, since a plan has it only as the extents of labels.
//
// `Indices` has a number for each axis. It is a Shape, or a std::array where the number of axes is
// fixed, so that a view allocates nothing.
#pragma once

#include <algorithm>
#include <numeric>

#include "base/axes.h"
#include "base/span.h"
#include "expr/expression.h"

namespace einfold {

// Whether two lists of strides lay out a shape alike. The stride of an extent of 1 means nothing.
inline bool strides_agree(std::span<const Index> shape, std::span<const Index> first,
                          std::span<const Index> second) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && first[axis] != second[axis]) return false;
  }
  return true;
}

template <class Store, class Indices = Shape>
struct Strided : Store {
  DType dtype = DType::float64;
  Indices strides{};  // in elements, of any sign

  // The bytes from the first element to the one at `position`, whose last axes may be left out.
  Index bytes_to(std::span<const Index> position) const {
    return size_of(dtype) *
           std::inner_product(position.begin(), position.end(), strides.begin(), Index{0});
  }

  // The bytes that the elements span, counted from the first element. No extent may be 0.
  Span span_of(std::span<const Index> shape) const {
    Reach reach;
    for (size_t axis = 0; axis < shape.size(); ++axis) reach.extend(shape[axis], strides[axis]);
    return {reach.low * size_of(dtype), (reach.high + 1) * size_of(dtype)};
  }

  // For a kernel or a StoredTile: the last axis first, with these strides as `a`, and any others
  // as `c`.
  Axes axes_of(std::span<const Index> shape, std::span<const Index> others = {}) const {
    Axes axes;
    for (int axis = count_of(shape) - 1; axis >= 0; --axis)
      axes.push_back({shape[axis], strides[axis], 0, others.empty() ? 0 : others[axis]});
    return axes;
  }

  // The axes from the longest stride to the shortest. Broadcast axes come first.
  std::vector<int> storage_order() const {
    std::vector<int> order(strides.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](int axis) {
      return strides[axis] == 0 ? size_limit : std::abs(strides[axis]);
    });
    return order;
  }
};

}  // namespace einfold
