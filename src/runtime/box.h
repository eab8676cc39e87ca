// A Box is a range of indices along each axis. A TensorView adds a type, strides and a storage. A
// partitioned tensor is a list of views.
#pragma once

#include "expr/expression.h"
#include "ranks/group.h"
#include "store/storage.h"

namespace einfold {

struct Box {
  Shape origin{};
  Shape extents{};

  static Box whole(const Shape& shape) { return {Shape(shape.size()), shape}; }

  Index volume() const;
  bool empty() const { return std::ranges::count(extents, 0) > 0; }
  bool contains(const Box& inner) const;
  Box intersect(const Box& other) const;
  std::string text() const;  // such as "[0:4, 2:8]"
  bool operator==(const Box&) const = default;
};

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

struct TensorView {
  Box box;
  Storage storage;  // of the element at the box's origin
  DType dtype;
  std::vector<Index> strides;  // in elements

  static TensorView dense(const Box& box, const Storage& storage, DType dtype);  // in C order

  static TensorView of(const Tensor& tensor, const Storage& storage);  // whole, or a rank's block

  TensorView window(const Box& inner) const;
  bool is_dense() const;
  DeviceId where() const { return storage.where(); }
};

}  // namespace einfold
