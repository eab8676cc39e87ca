// Elements of a base, as an array or a pass sees them. A base gets its storage late, and may move,
// so a View becomes the runtime's TensorView only while it is claimed.
#pragma once

#include <array>
#include <cstring>
#include <memory>

#include "base/dtype.h"
#include "base/span.h"
#include "einfold/array.hpp"
#include "runtime/box.h"

namespace einfold::arrays {

inline constexpr int most_dimensions = 64;

// One bit for each axis.
using AxisSet = std::uint64_t;
inline bool has_axis(AxisSet set, int axis) { return ((set >> axis) & 1U) != 0; }

struct ArrayData;

struct Constant {
  alignas(8) std::array<std::byte, 16> bytes{};
  bool is_weak = false;
};

struct InBase {
  std::shared_ptr<ArrayData> base{};
  Index offset = 0;  // in bytes
};

// A view with no base is either one constant, or positions: each element equals its own offset.
struct View : Strided<InBase> {
  View() = default;

  // Positions, or with a base its elements in C order.
  View(DType type, const Extents& extents, std::shared_ptr<ArrayData> data = nullptr);
  View(const Constant& number, DType type)
      : Strided{{}, type}, constant(number), is_writable(false) {}

  Extents shape{};
  std::optional<Constant> constant{};
  bool is_writable = true;

  int ndim() const { return count_of(shape); }
  Index size() const;
  Span span() const;  // of bytes

  // Whether each position has the same element in both.
  bool is_aligned_with(const View& other) const;
  bool may_overlap(const View& other) const;

  TensorView bound(const Box& region) const;
  View cut(const Box& region) const;
  View broadcast_to(const Extents& target) const;

  // Returns nothing if the new shape needs a copy.
  std::optional<View> reshaped(const Extents& target) const;
};

Index volume(const Extents& shape);

Extents broadcast_shapes(const Extents& first, const Extents& second);

// Wraps a negative axis. Throws if there is no such axis.
int checked_axis(int axis, int rank);

// A view of a constant, cast as by astype().
View cast_constant(const View& view, DType dtype);

// T is the C++ type behind `dtype`.
template <class T>
T constant_as(const View& view, DType dtype) {
  T value;
  std::memcpy(static_cast<void*>(&value), cast_constant(view, dtype).constant->bytes.data(),
              sizeof value);
  return value;
}

struct ArrayAccess {
  static const View& view(const Array& array) { return *array.view_; }
  static Array wrap(View view);
};

inline const View& view_of(const Array& array) { return ArrayAccess::view(array); }

}  // namespace einfold::arrays
