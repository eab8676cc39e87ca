#include "array/view.h"

#include <algorithm>
#include <numeric>

#include "array/data.h"
#include "base/errors.h"
#include "device/cpu/convert.h"
#include "runtime/aliasing.h"

namespace einfold::arrays {
namespace {

// A view that the caller holds, and through which the base may yet be read.
struct HeldView : View {
  explicit HeldView(View view) : View(std::move(view)) {
    if (base) ++base->holders;
  }
  HeldView(const HeldView&) = delete;
  HeldView& operator=(const HeldView&) = delete;
  ~HeldView() {
    if (base) --base->holders;
  }
};

}  // namespace

Array ArrayAccess::wrap(View view) {
  if (view.ndim() > most_dimensions) {
    fail_value("an array may have ", most_dimensions, " dimensions, not ", view.ndim(), ".");
  }
  return Array(std::make_shared<const HeldView>(std::move(view)));
}

Index volume(const Extents& shape) {
  return std::reduce(shape.begin(), shape.end(), Index{1}, std::multiplies{});
}

View::View(DType type, const Extents& extents, std::shared_ptr<ArrayData> data)
    : Strided{{std::move(data)}, type, c_order_strides(extents)},
      shape(extents),
      is_writable(base != nullptr) {}

Index View::size() const { return volume(shape); }

Span View::span() const {
  if (size() == 0) return {};
  const Span bytes = span_of(shape);
  return {offset + bytes.begin, offset + bytes.end};
}

bool View::is_aligned_with(const View& other) const {
  return base == other.base && offset == other.offset && dtype == other.dtype &&
         shape == other.shape && !constant && !other.constant &&
         strides_agree(shape, strides, other.strides);
}

bool View::may_overlap(const View& other) const {
  if (!base || !other.base) return false;
  // Two bases have bytes in common only in the caller's memory or files.
  const auto is_outside = [](const ArrayData& data) { return data.is_shared || data.is_loaded; };
  const bool is_same = base == other.base;
  if (!is_same && !(is_outside(*base) && is_outside(*other.base))) return false;
  const auto reach_of = [](Span bytes) { return Reach{bytes.begin, bytes.end}; };
  const Reach mine = reach_of(span());
  const Reach theirs = reach_of(other.span());
  if (is_same) return spans_overlap(nullptr, mine, nullptr, theirs);
  const Storage& first = base->storage;
  const Storage& second = other.base->storage;
  if (first.file == nullptr && second.file == nullptr &&
      spans_overlap(first.memory, mine, second.memory, theirs))
    return true;
  return Aliases(ByteRegion::of(first, mine)).include(ByteRegion::of(second, theirs));
}

View View::cut(const Box& region) const {
  View part = *this;
  part.offset += bytes_to(region.origin);
  std::ranges::copy(region.extents, part.shape.begin());
  return part;
}

TensorView View::bound(const Box& region) const {
  return {region, base->storage.advanced(bytes_to(region.origin)), *this};
}

View View::broadcast_to(const Extents& target) const {
  if (shape == target) return *this;
  View wide = *this;
  wide.shape = target;
  wide.strides.assign(target.size(), 0);
  const int added = wide.ndim() - ndim();
  for (int axis = 0; axis < ndim(); ++axis) {
    if (added < 0 || (shape[axis] != 1 && shape[axis] != target[axis + added])) {
      fail_value("could not broadcast an array of shape ", format_shape(shape), " to shape ",
                 format_shape(target), ".");
    }
    if (shape[axis] != 1) wide.strides[axis + added] = strides[axis];
  }
  return wide;
}

// From the last axis on, each new axis is cut from a run of old ones that follow each other.
std::optional<View> View::reshaped(const Extents& target) const {
  View result = *this;
  result.shape = target;
  result.strides = c_order_strides(target);
  if (size() <= 1) return result;
  int old = ndim();
  Index left = 1;
  Index stride = 1;
  for (int axis = result.ndim() - 1; axis >= 0; --axis) {
    while (left % target[axis] != 0) {
      if (shape[--old] == 1) continue;
      if (left == 1) stride = strides[old];
      if (strides[old] != stride * left) return std::nullopt;
      left *= shape[old];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    left /= target[axis];
  }
  return result;
}

Extents broadcast_shapes(const Extents& first, const Extents& second) {
  const Extents& shorter = first.size() < second.size() ? first : second;
  Extents shape = first.size() < second.size() ? second : first;
  auto extent = shape.end() - count_of(shorter);
  for (const Index other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent) {
      fail_value("operands could not be broadcast together with shapes ", format_shape(first),
                 " and ", format_shape(second), ".");
    }
    ++extent;
  }
  return shape;
}

int checked_axis(int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw RangeError(RangeError::Of::axis,
                     concat("axis ", axis, " is out of bounds for an array of ",
                            counted(rank, "dimension"), "."));
  }
  return axis < 0 ? axis + rank : axis;
}

View cast_constant(const View& view, DType dtype) {
  View cast({}, dtype);
  cpu::row_converter(view.dtype, dtype)(view.constant->bytes.data(), 1, cast.constant->bytes.data(),
                                        1, 1);
  return cast;
}

}  // namespace einfold::arrays
