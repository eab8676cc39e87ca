// Arrays as handles: how they are made and viewed.
#include <algorithm>
#include <numeric>

#include "array/backlog.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

// The first position and the count of a range, by Python's rules.
std::pair<Index, Index> resolve_range(const Slice& slice, Index extent) {
  if (slice.step == 0) fail_value("a slice's step cannot be zero.");
  const Index step = std::clamp(slice.step, -size_limit, size_limit);
  const Index low = step > 0 ? 0 : -1;
  const Index high = extent + low;
  const auto bound = [&](const std::optional<Index>& given, Index otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, low, high) : otherwise;
  };
  const Index start = bound(slice.start, step > 0 ? low : high);
  const Index stop = bound(slice.stop, step > 0 ? high : low);
  return {start,
          ceil_div(std::max<Index>(step > 0 ? stop - start : start - stop, 0), std::abs(step))};
}

View part_of_complex(View view, Index part) {
  const Index size = size_of(view.dtype) / 2;
  if (view.constant)
    std::memmove(view.constant->bytes.data(), &view.constant->bytes.at(part * size), size);
  view.dtype = real_type_of(view.dtype);
  view.offset += part * size;
  for (Index& stride : view.strides) stride *= 2;
  return view;
}

View constant_view(DType dtype, const void* number, bool is_weak) {
  View view({.is_weak = is_weak}, dtype);
  std::memcpy(view.constant->bytes.data(), number, size_of(dtype));
  return view;
}

}  // namespace

Array::Array(DType dtype, const void* number, bool is_weak)
    : Array(ArrayAccess::wrap(constant_view(dtype, number, is_weak))) {}

DType Array::dtype() const { return view_->dtype; }
const Extents& Array::shape() const { return view_->shape; }
const Extents& Array::strides() const { return view_->strides; }
Index Array::size() const { return view_->size(); }
bool Array::is_writable() const { return view_->is_writable; }
bool Array::may_overlap(const Array& other) const { return view_->may_overlap(*other.view_); }

std::pair<Place, int> Array::home() const {
  if (!view_->base) return {Place::host, 0};
  const Claim claim({{*view_}}, *current_context());
  return {view_->base->home().place, view_->base->home().ordinal};
}

std::vector<int> Array::gpus() const {
  if (!view_->base) return {};
  const Claim claim({{*view_}}, *current_context());
  const ArrayData& base = view_->base->shard ? *view_->base->shard : *view_->base;
  std::vector<int> ordinals;
  if (base.storage.stripes != nullptr) {
    for (const Stripe& stripe : *base.storage.stripes) {
      if (stripe.device.is_gpu()) ordinals.push_back(stripe.device.ordinal);
    }
  } else if (base.home().is_gpu()) {
    ordinals.push_back(base.home().ordinal);
  }
  return ordinals;
}

Array Array::operator[](const std::vector<Slice>& index) const {
  View view = *view_;
  int axis = 0;
  for (const Slice& slice : index) {
    if (slice.kind == Slice::Kind::new_axis) {
      view.shape.insert(view.shape.begin() + axis, 1);
      view.strides.insert(view.strides.begin() + axis++, 0);
      continue;
    }
    if (axis == view.ndim()) {
      throw RangeError(RangeError::Of::index, concat("too many indices for an array of ",
                                                     counted(rank(), "dimension"), "."));
    }
    const Index extent = view.shape[axis];
    const Index bytes = view.strides[axis] * size_of(view.dtype);
    if (slice.kind == Slice::Kind::range) {
      const auto [start, count] = resolve_range(slice, extent);
      if (count > 0) view.offset += start * bytes;
      if (count > 1) view.strides[axis] *= slice.step;
      view.shape[axis++] = count;
      continue;
    }
    const Index at = slice.start.value_or(0);
    if (at < -extent || at >= extent) {
      throw RangeError(RangeError::Of::index,
                       concat("index ", at, " is out of bounds for an axis of size ", extent, "."));
    }
    view.offset += (at < 0 ? at + extent : at) * bytes;
    view.shape.erase(view.shape.begin() + axis);
    view.strides.erase(view.strides.begin() + axis);
  }
  return ArrayAccess::wrap(std::move(view));
}

Array Array::reshape(Extents shape) const {
  const Extents asked = shape;
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  const Index known = checked_volume(shape, 1, "the new shape");
  if (unknown != shape.end() && known > 0) *unknown = size() / known;
  if (volume(shape) != size() || (unknown != shape.end() && known == 0)) {
    fail_value("cannot reshape an array of size ", size(), " into shape ", format_shape(asked),
               ".");
  }
  std::optional<View> view = view_->reshaped(shape);
  return view ? ArrayAccess::wrap(std::move(*view)) : astype(dtype()).reshape(shape);
}

Array Array::transpose(const std::vector<int>& axes) const {
  View view = *view_;
  AxisSet seen = 0;
  if (count_of(axes) != rank())
    fail_value("the axes don't match an array of ", counted(rank(), "dimension"), ".");
  for (int to = 0; to < rank(); ++to) {
    const int from = checked_axis(axes[to], rank());
    if (has_axis(seen, from)) fail_value("axis ", from, " is repeated in a transpose.");
    seen |= AxisSet{1} << from;
    view.shape[to] = shape()[from];
    view.strides[to] = strides()[from];
  }
  return ArrayAccess::wrap(std::move(view));
}

Array Array::broadcast_to(const Extents& shape) const {
  checked_volume(shape, size_of(dtype()), "the broadcast shape");
  View view = view_->broadcast_to(shape);
  view.is_writable = false;
  return ArrayAccess::wrap(std::move(view));
}

Array Array::diagonal(Index offset, int first_axis, int second_axis) const {
  if (rank() < 2) fail_value("a diagonal needs an array of at least two dimensions.");
  const int row = checked_axis(first_axis, rank());
  const int column = checked_axis(second_axis, rank());
  if (row == column) fail_value("the two axes of a diagonal cannot be the same.");
  offset = std::clamp(offset, -size_limit, size_limit);
  const Index down = std::max<Index>(-offset, 0);
  const Index right = std::max<Index>(offset, 0);
  View view = *view_;
  view.shape.push_back(std::max<Index>(std::min(shape()[row] - down, shape()[column] - right), 0));
  view.strides.push_back(strides()[row] + strides()[column]);
  if (view.shape.back() > 0)
    view.offset += ((down * strides()[row]) + (right * strides()[column])) * size_of(dtype());
  for (const int axis : {std::max(row, column), std::min(row, column)}) {
    view.shape.erase(view.shape.begin() + axis);
    view.strides.erase(view.strides.begin() + axis);
  }
  return ArrayAccess::wrap(std::move(view));
}

Array Array::windows(Index length, int axis) const {
  const int along = checked_axis(axis, rank());
  if (length < 0 || length > shape()[along])
    fail_value("a window of ", length, " does not fit an axis of ", shape()[along], ".");
  View view = *view_;
  view.shape[along] -= length - 1;
  view.shape.push_back(length);
  view.strides.push_back(strides()[along]);
  return ArrayAccess::wrap(view).broadcast_to(view.shape);
}

Array Array::real() const {
  return kind_of(dtype()) == Kind::complex ? ArrayAccess::wrap(part_of_complex(*view_, 0)) : *this;
}

Array Array::imag() const {
  if (kind_of(dtype()) == Kind::complex) return ArrayAccess::wrap(part_of_complex(*view_, 1));
  return Array(dtype(), Constant{}.bytes.data()).broadcast_to(shape());
}

Array empty(const Extents& shape, DType dtype) {
  View view = new_view(shape, dtype);
  check_room(view.base->bytes, *current_context());
  return ArrayAccess::wrap(std::move(view));
}

Array full(const Extents& shape, const Array& value, DType dtype) {
  Array array = empty(shape, dtype);
  array.assign(value);
  return array;
}

Array positions(const Extents& shape) {
  checked_volume(shape, size_of(DType::int64), "an array");
  return ArrayAccess::wrap({DType::int64, shape});
}

}  // namespace einfold::arrays
