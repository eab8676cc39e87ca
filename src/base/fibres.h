// One level of a contraction with a tree of compressed sparse fibres (CSF), as it crosses a device
// table. Each parent has a range of children, and x runs over dense axes:
//
//   c[parent, x] (+)= sum of a[child, x] b[child, x] over its children and the axes that c lacks
//
// With the values for a, that is a sparse matrix times a dense one. With one axis in a and another
// in b it is a matrix product for each parent, whose rows of b are gathered.
#pragma once

#include <array>

#include "base/axes.h"

namespace einfold {

inline constexpr int max_coordinates = 8;

// Adds (indices[item] - origin) * stride to the offset of a child or a parent.
struct Coordinate {
  const void* indices = nullptr;
  Index origin = 0;
  Index stride = 0;
};

// The offset of a child or a parent in a tensor: its number times `stride`, plus its coordinates'.
struct Addressing {
  Index stride = 0;
  int count = 0;
  std::array<Coordinate, max_coordinates> coordinates{};

  void add(const Coordinate& coordinate) { coordinates.at(count++) = coordinate; }
};

// All addresses are the device's, and strides count elements. Indices are not checked. The same
// product, with the same threads and workspace, gives the same bits.
struct FibreProduct {
  DType dtype = DType::float64;     // of a, b and c; not a 16-bit float
  DType index_type = DType::int32;  // of `starts` and all coordinates; or int64

  // The children of parent p are numbered from starts[p] - origin, up to starts[p + 1] - origin.
  // There may be none. Without `starts`, its one child is numbered p.
  Index parents = 0;
  const void* starts = nullptr;
  Index origin = 0;
  Index children = 0;  // starts[parents] - starts[0], or more

  const void* a = nullptr;
  Index a_stride = 0;       // from child to child
  const void* b = nullptr;  // null for a plain sum of a
  Addressing in_b{};        // of children
  void* c = nullptr;
  Addressing in_c{};  // of parents, which share no element
  Axes axes{};        // none that is summed is empty

  bool accumulate = false;  // or else a parent without children gets zeros
  bool allow_tf32 = false;
  int threads = 1;
  void* workspace = nullptr;  // aligned to 256 bytes
  Index workspace_bytes = 0;  // any amount will do, 0 too; more may be faster
};

// The indices of a caller's sparse matrix, which a product may use once they are known to be sound:
// each is in its range, and the children are in the order of their parents.
struct FibreCheck {
  DType index_type = DType::int32;
  Index origin = 0;
  Index parents = 0;
  Index children = 0;  // at least 1; `starts` may leave the last ones unused

  const void* indices = nullptr;  // of each child
  Index extent = 0;               // and their range

  // Either the starts, or each child's parent. The check then writes the starts.
  const void* starts = nullptr;
  const void* parent_indices = nullptr;
  void* room_for_starts = nullptr;

  int threads = 1;
};

// What a device does first: it simplifies the axes. False if c has no elements.
bool normalize(FibreProduct& product);

// The part of a product in which axis number `axis` has `count` positions from `first` on.
FibreProduct slice(FibreProduct product, size_t axis, Index first, Index count);

}  // namespace einfold

// NOLINTNEXTLINE(readability-identifier-naming)
struct einfold_fibre_table {
  // The product is read before this returns, and what it points to in the queue's order.
  int (*multiply)(void* queue, const einfold::FibreProduct* product);

  // Waits for the queue.
  int (*check)(void* queue, const einfold::FibreCheck* check, bool* is_sound);
};
