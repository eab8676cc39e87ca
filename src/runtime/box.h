// A Box is a range of indices along each axis. A TensorView adds a type, strides and a storage. A
// partitioned tensor is a list of views.
//
// `Indices` has a number for each axis. It is a Shape, or a std::array where the number of axes is
// fixed, so that a view allocates nothing.
#pragma once

#include <numeric>

#include "expr/expression.h"
#include "ranks/group.h"
#include "store/storage.h"

namespace einfold {

template <class Indices>
struct BasicBox {
  Indices origin{};
  Indices extents{};

  static BasicBox whole(const Shape& shape) { return {Shape(shape.size()), shape}; }

  bool empty() const { return std::ranges::count(extents, 0) > 0; }
  Index volume() const {
    return empty() ? 0 : std::reduce(extents.begin(), extents.end(), Index{1}, std::multiplies{});
  }
  BasicBox intersect(const BasicBox& other) const {
    BasicBox common = *this;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      common.origin[axis] = std::max(origin[axis], other.origin[axis]);
      const Index end =
          std::min(origin[axis] + extents[axis], other.origin[axis] + other.extents[axis]);
      common.extents[axis] = std::max<Index>(end - common.origin[axis], 0);
    }
    return common;
  }
  bool contains(const BasicBox& inner) const { return inner.empty() || intersect(inner) == inner; }
  std::string text() const;  // such as "[0:4, 2:8]"
  bool operator==(const BasicBox&) const = default;
};
using Box = BasicBox<Shape>;

// Divides a box into boxes of at most `elements`, which follow each other in C order.
class Chunks {
 public:
  Chunks(Box box, Index elements);

  Index count() const { return count_; }
  Box operator[](Index number) const;

 private:
  Box box_;
  int axis_ = -1;  // in a chunk, earlier axes have extent 1 and later axes are whole
  Index step_ = 1;
  Index count_;
};

// A rank's block of a result by default: an even share of the first axis whose extent is at least
// `size`, or else of the longest axis.
Box default_block(const Shape& shape, int rank, int size);

// Collective: the boxes of each rank. Every box must have `dimensions` axes.
std::vector<std::vector<Box>> gather_boxes(Group& group, std::span<const Box> own, int dimensions);

// Collective: the block of each rank. Throws unless they cover the tensor, each element once.
std::vector<Box> gather_blocks(Group& group, const Shape& shape, const Box& own,
                               std::string_view owner);

template <class Indices>
struct BasicTensorView {
  BasicBox<Indices> box;
  Storage storage;  // of the element at the box's origin
  DType dtype;
  Indices strides;  // in elements

  static BasicTensorView dense(const Box& box, const Storage& storage, DType dtype);  // in C order
  static BasicTensorView of(const Tensor& tensor, const Storage& storage);  // whole, or a block

  // Both restrict the view to a box within its own.
  void narrow(const BasicBox<Indices>& inner) {
    Index offset = 0;
    for (size_t axis = 0; axis < strides.size() && !inner.empty(); ++axis) {
      offset += (inner.origin[axis] - box.origin[axis]) * strides[axis];
    }
    storage = storage.advanced(offset * size_of(dtype));
    box = inner;
  }
  BasicTensorView window(const BasicBox<Indices>& inner) const;

  bool is_dense() const;
  DeviceId where() const { return storage.where(); }
};
using TensorView = BasicTensorView<Shape>;

}  // namespace einfold
