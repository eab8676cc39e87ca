// Boxes of tensors, and the view of one: its type and strides over a storage of any kind. A tensor
// that is partitioned is a list of such views.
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
  int axis_ = -1;  // those before it have extent 1 in a chunk, and those after it are whole
  Index step_ = 1;
  Index count_;
};

// How a result is left when the caller does not say: in even blocks along the first axis that has
// one for every rank, or else along the longest.
Box default_block(const Shape& shape, int rank, int size);

// Collective: the boxes of each rank. All have `dimensions`.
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

  static TensorView of(const Tensor& tensor, const Storage& storage);  // all of it, or its block

  TensorView window(const Box& inner) const;
  bool is_dense() const;
  DeviceId where() const { return storage.where(); }
};

}  // namespace einfold
