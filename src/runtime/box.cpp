#include "runtime/box.h"

#include <cstring>
#include <ranges>

#include "base/errors.h"
#include "runtime/tensors.h"

namespace einfold {
namespace {

// The largest block of a shape that is one run of at most `elements`, or else one element.
Shape longest_run(Shape shape, Index elements) {
  for (Index& extent : std::views::reverse(shape)) {
    extent = std::max<Index>(std::min(extent, elements), 1);
    elements /= extent;
  }
  return shape;
}

}  // namespace

template <class Indices>
std::string BasicBox<Indices>::text() const {
  std::vector<std::string> ranges;
  ranges.reserve(extents.size());
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    ranges.push_back(concat(origin[axis], ":", origin[axis] + extents[axis]));
  }
  return concat("[", join(ranges, ", "), "]");
}

Chunks::Chunks(Box box, Shape block) : box_(std::move(box)), block_(std::move(block)) {
  for (size_t axis = 0; axis < block_.size(); ++axis)
    count_ *= ceil_div(box_.extents[axis], block_[axis]);
}

Chunks::Chunks(const Box& box, Index elements) : Chunks(box, longest_run(box.extents, elements)) {}

Box Chunks::operator[](Index number) const {
  Box chunk = box_;
  for (int axis = count_of(block_) - 1; axis >= 0; --axis) {
    const Index positions = ceil_div(box_.extents[axis], block_[axis]);
    const Index skipped = number % positions * block_[axis];
    number /= positions;
    chunk.origin[axis] += skipped;
    chunk.extents[axis] = std::min(block_[axis], box_.extents[axis] - skipped);
  }
  return chunk;
}

Box default_block(const Shape& shape, int rank, int size) {
  Box block = Box::whole(shape);
  if (shape.empty()) return block;
  auto extent = std::ranges::find_if(shape, [&](Index each) { return each >= size; });
  if (extent == shape.end()) extent = std::ranges::max_element(shape);
  const auto axis = extent - shape.begin();
  block.origin[axis] = share_begin(*extent, size, rank);
  block.extents[axis] = share_begin(*extent, size, rank + 1) - block.origin[axis];
  return block;
}

std::vector<std::vector<Box>> gather_boxes(Group& group, std::span<const Box> own, int dimensions) {
  const size_t shape_bytes = dimensions * sizeof(Index);
  std::string bytes;
  for (const Box& box : own) {
    bytes += '[';  // so that a box with no dimensions takes room too
    for (const Shape* shape : {&box.origin, &box.extents}) {
      bytes.append(reinterpret_cast<const char*>(shape->data()), shape_bytes);
    }
  }
  std::vector<std::vector<Box>> all;
  for (const std::string& text : group.gather_text(bytes)) {
    std::vector<Box>& boxes = all.emplace_back();
    for (size_t at = 1; at <= text.size(); at += 1 + (2 * shape_bytes)) {
      Box& box = boxes.emplace_back(Box::whole(Shape(dimensions)));
      text.copy(reinterpret_cast<char*>(box.origin.data()), shape_bytes, at);
      text.copy(reinterpret_cast<char*>(box.extents.data()), shape_bytes, at + shape_bytes);
    }
  }
  return all;
}

std::vector<Box> gather_blocks(Group& group, const Shape& shape, const Box& own,
                               std::string_view owner) {
  bool is_inside = own.origin.size() == shape.size() && own.extents.size() == shape.size();
  for (size_t axis = 0; is_inside && axis < shape.size(); ++axis) {
    is_inside = own.origin[axis] >= 0 && own.origin[axis] <= shape[axis] - own.extents[axis];
  }
  if (!is_inside) {
    fail_value("the block of ", owner, ", of shape ", format_shape(own.extents), " from ",
               format_shape(own.origin), " on, is not inside its whole shape ", format_shape(shape),
               ".");
  }
  std::vector<Box> blocks;
  Index held = 0;
  for (std::vector<Box>& boxes : gather_boxes(group, {&own, 1}, count_of(shape))) {
    const Box common = own.intersect(boxes.front());
    if (count_of(blocks) < group.rank() && !common.empty()) {
      fail_value("its block of ", owner, " overlaps that of rank ", blocks.size(), " in ",
                 common.text(), ". Each element must be on one rank.");
    }
    held = std::min(held + boxes.front().volume(), size_limit);
    blocks.push_back(std::move(boxes.front()));
  }
  group.roll_call();
  if (const Index elements = Box::whole(shape).volume(); held != elements) {
    fail_value("the blocks of ", owner, " hold ", held, " of the ", elements,
               " elements of its whole shape ", format_shape(shape), ".",
               group.size() == 1 ? " To work with other ranks, give the option comm." : "");
  }
  return blocks;
}

template <class Indices>
BasicTensorView<Indices> BasicTensorView<Indices>::dense(const Box& box, const Storage& storage,
                                                         DType dtype) {
  return {box, storage, dtype, c_order_strides(box.extents)};
}

template <class Indices>
BasicTensorView<Indices> BasicTensorView<Indices>::of(const Tensor& tensor,
                                                      const Storage& storage) {
  TensorView view{tensor.is_block() ? Box{tensor.origin, tensor.shape} : Box::whole(tensor.shape),
                  storage, tensor.dtype, strides_of(tensor)};
  view.storage.device = location_of(tensor);  // also in a dry run, which has no storage
  return view;
}

template <class Indices>
BasicTensorView<Indices> BasicTensorView<Indices>::window(const BasicBox<Indices>& inner) const {
  BasicTensorView part = *this;
  part.narrow(inner);
  return part;
}

template struct BasicBox<Shape>;
template struct BasicTensorView<Shape>;

}  // namespace einfold
