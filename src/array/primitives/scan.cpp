#include "array/primitives/scan.h"

#include "array/primitives/host_work.h"
#include "array/primitives/joins.h"
#include "base/parallel.h"

namespace einfold::arrays {
namespace {

// Floats are carried in 64 bits, as in a reduction.
template <class T>
using Carried = std::conditional_t<
    is_complex<T>, std::complex<double>,
    std::conditional_t<std::is_floating_point_v<T> || is_short_float<T>, double, T>>;

// Lines side by side whose carries stay in the cache.
constexpr Index scanned_columns = 1024;

// The patches are the input, the result and the carries, on the axes (outer, scanned, inner).
template <class T, formula::Op Join>
void scan_part(const Tile& tile, Span outer, Span inner) {
  using Wide = Carried<T>;
  const auto strides_of = [&](int patch) {
    const Extents& strides = tile.patches[patch].strides;
    return std::array{strides[0], strides[1], strides[2]};
  };
  const auto from = strides_of(0);
  const auto to = strides_of(1);
  const auto kept = strides_of(2);
  const Index length = tile.region.extents[1];
  const Index first = tile.region.origin[1] == 0 ? 1 : 0;
  for (Index i = outer.begin; i < outer.end; ++i) {
    const T* in = reinterpret_cast<const T*>(tile.patches[0].data) + (i * from[0]);
    T* out = reinterpret_cast<T*>(tile.patches[1].data) + (i * to[0]);
    Wide* carries = reinterpret_cast<Wide*>(tile.patches[2].data) + (i * kept[0]);
    for (Index k = inner.begin; first == 1 && k < inner.end; ++k) {
      carries[k * kept[2]] = cast_scalar<Wide>(in[k * from[2]]);
      out[k * to[2]] = in[k * from[2]];
    }
    const auto step = [&](Wide& carry, Index j, Index k) {
      carry = joined<Join>(carry, cast_scalar<Wide>(in[(j * from[1]) + (k * from[2])]));
      out[(j * to[1]) + (k * to[2])] = cast_scalar<T>(carry);
    };
    if (inner.size() == 1) {
      Wide carry = carries[inner.begin * kept[2]];  // in a register
      for (Index j = first; j < length; ++j) step(carry, j, inner.begin);
      carries[inner.begin * kept[2]] = carry;
      continue;
    }
    for (Index j = first; j < length; ++j) {
      for (Index k = inner.begin; k < inner.end; ++k) step(carries[k * kept[2]], j, k);
    }
  }
}

}  // namespace

Array scan_on_host(const Function& function, const Array& array, int axis) {
  const Extents& shape = array.shape();
  const DType dtype = array.dtype();
  if (array.size() == 0 || shape[axis] == 1) return array.astype(dtype);
  const Extents space{volume({shape.begin(), shape.begin() + axis}), shape[axis],
                      volume({shape.begin() + axis + 1, shape.end()})};
  const Array input = (view_of(array).base ? array : array.astype(dtype)).reshape(space);
  const Array result = empty(space, dtype);
  const DType wide = is_integral(dtype) ? dtype : promote(std::array{dtype, DType::float64});
  const Array carries = empty({space[0], 1, space[2]}, wide);
  void (*kernel)(const Tile&, Span, Span) = nullptr;
  visit_dtype(dtype, [&]<class T>(T) {
    visit_join(function, [&]<class Join>(Join) { kernel = scan_part<T, Join::value>; });
  });
  const int threads = current_context()->machine.threads;
  const auto body = [&](const Device&, const Queue&, const Tile& tile) {
    const Extents& extents = tile.region.extents;
    const Index height = ceil_div(task_elements, extents[1] * extents[2]);
    const Index across = ceil_div(extents[2], scanned_columns);
    parallel_for(ceil_div(extents[0], height) * across, threads, [&](Index task, int) {
      const Index row = task / across * height;
      const Index column = task % across * scanned_columns;
      kernel(tile, {row, std::min(row + height, extents[0])},
             {column, std::min(column + scanned_columns, extents[2])});
    });
  };
  run_now({.region = Box::whole(space),
           .windows = {{view_of(input)},
                       {view_of(result), false, true},
                       {view_of(carries).broadcast_to(space), true, true}},
           .body = body,
           .flops_per_position = 1,
           .on_host = true});
  return result.reshape(shape);
}

}  // namespace einfold::arrays
