// A Box is a range of indices along each axis. A TensorView adds a type, strides and a storage. A
// partitioned tensor is a list of views.
#pragma once

#include <numeric>

#include "expr/expression.h"
#include "ranks/group.h"
#include "runtime/strided.h"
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

// The box reduced to these axes, in that order.
inline Box project(const Box& box, std::span<const int> axes) {
  return {project(box.origin, axes), project(box.extents, axes)};
}

// Divides a box into smaller boxes, which follow each other in C order.
class Chunks {
 public:
  Chunks(Box box, Shape block);
  Chunks(const Box& box, Index elements);  // each is one run of at most that many elements

  const Shape& block() const { return block_; }
  Index count() const { return count_; }
  Box operator[](Index number) const;

 private:
  Box box_;
  Shape block_;
  Index count_ = 1;
};

// A rank's block of a result by default: an even share of the first axis whose extent is at least
// `size`, or else of the longest axis.
Box default_block(const Shape& shape, int rank, int size);

// Collective: the boxes of each rank. Every box must have `dimensions` axes.
std::vector<std::vector<Box>> gather_boxes(Group& group, std::span<const Box> own, int dimensions);

// Collective: the block of each rank. Throws unless they cover the tensor, each element once.
std::vector<Box> gather_blocks(Group& group, const Shape& shape, const Box& own,
                               std::string_view owner);

struct InStorage {
  Storage storage;  // of the element at the box's origin
};

template <class Indices>
struct BasicTensorView : Strided<InStorage, Indices> {
  using Base = Strided<InStorage, Indices>;
  using Base::storage, Base::dtype, Base::strides;

  BasicBox<Indices> box;

  BasicTensorView(BasicBox<Indices> range, const Storage& start, DType type, Indices steps)
      : Base{{start}, type, std::move(steps)}, box(std::move(range)) {}

  // A Home or an array's View, once the storage in which it has its offset is known.
  template <class Store>
  BasicTensorView(const Box& range, const Storage& whole, const Strided<Store>& view)
      : BasicTensorView(range, whole.advanced(view.offset), view.dtype, view.strides) {}

  static BasicTensorView dense(const Box& box, const Storage& storage, DType dtype);  // in C order
  static BasicTensorView of(const Tensor& tensor, const Storage& storage);  // whole, or a block

  // Both restrict the view to a box within its own.
  void narrow(const BasicBox<Indices>& inner) {
    Indices position = inner.origin;
    for (size_t axis = 0; axis < position.size(); ++axis) position[axis] -= box.origin[axis];
    if (!inner.empty()) storage = storage.advanced(this->bytes_to(position));
    box = inner;
  }
  BasicTensorView window(const BasicBox<Indices>& inner) const;

  // With its axes in this order.
  BasicTensorView transposed(std::span<const int> order) const {
    return {project(box, order), storage, dtype, project(strides, order)};
  }

  bool is_dense() const {
    return strides_agree(box.extents, strides, c_order_strides(box.extents));
  }
  DeviceId where() const { return storage.where(); }
};
using TensorView = BasicTensorView<Shape>;

}  // namespace einfold
