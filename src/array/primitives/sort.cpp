// Sorts along an axis: as a pass over whole lines if those fit, and else by merging.
#include "array/primitives/keys.h"
#include "array/primitives/lines.h"
#include "array/primitives/merge_sort.h"
#include "base/errors.h"
#include "einfold/array_algorithms.hpp"

namespace einfold::arrays {
namespace {

// Calls visit(in, out) with the first elements of each line.
template <class Visit>
void for_each_line(const Lines& lines, DType input, DType output, const Visit& visit) {
  const int last = count_of(lines.batch) - 1;
  const Index in_size = size_of(input);
  const Index out_size = size_of(output);
  const auto walk = [&](const auto& self, int axis, const std::byte* in, std::byte* out) -> void {
    if (axis == last) return visit(in, out);
    for (Index i = 0; i < lines.batch[axis]; ++i) {
      self(self, axis + 1, in + (i * lines.in.strides[axis] * in_size),
           out + (i * lines.out.strides[axis] * out_size));
    }
  };
  walk(walk, 0, lines.in.data, lines.out.data);
}

// Strided lines are copied side by side, a stretch at a time, since neighbours share cache lines.
constexpr Index neighbouring_lines = 16;
constexpr Index neighbouring_stretch = 32;

template <class Key>
void sort_lines(const Lines& lines, DType dtype, Index length, const Extents& kth, Index together) {
  const Index size = size_of(dtype);
  const Index from = lines.in.strides.back();
  const Index to = lines.out.strides.back();
  const bool is_in_place = to == 1 && size == sizeof(Key);
  std::vector<std::pair<const std::byte*, std::byte*>> group;
  const auto keys_of = [&](Index i) {
    Key* own = reinterpret_cast<Key*>(lines.workspace) + (i * length);
    return std::span(is_in_place ? reinterpret_cast<Key*>(group[i].second) : own, length);
  };
  const auto copy_group = [&](Index stride, const auto& copy) {
    for_each_piece(
        {0, length}, together > 1 && stride != 1 ? neighbouring_stretch : length, [&](Span part) {
          for (Index i = 0; i < std::ssize(group); ++i)
            copy(i, part.begin * stride * size, keys_of(i).subspan(part.begin, part.size()));
        });
  };
  const auto sort_group = [&] {
    copy_group(from, [&](Index i, Index offset, std::span<Key> keys) {
      to_keys(dtype, group[i].first + offset, from, keys, false);
    });
    for (Index i = 0; i < std::ssize(group); ++i) sort_keys(keys_of(i), kth, lines.threads);
    if (!is_in_place || kind_of(dtype) != Kind::signed_integer) {
      copy_group(to, [&](Index i, Index offset, std::span<Key> keys) {
        from_keys<Key>(dtype, keys, group[i].second + offset, to);
      });
    }
    group.clear();
  };
  for_each_line(lines, dtype, dtype, [&](const std::byte* in, std::byte* out) {
    group.emplace_back(in, out);
    if (std::ssize(group) == together) sort_group();
  });
  sort_group();
}

void order_lines(const Lines& lines, DType dtype, Index length, const Extents& kth) {
  const Index stride = lines.out.strides.back();
  const std::span keys(reinterpret_cast<Index*>(lines.workspace), length);
  for_each_line(lines, dtype, DType::int64, [&](const std::byte* in, std::byte* out) {
    Index* order = stride == 1 ? reinterpret_cast<Index*>(out) : keys.data() + length;
    to_keys(dtype, in, lines.in.strides.back(), keys, true);
    order_keys(keys, order, kth, lines.threads);
    if (stride != 1) from_keys<Index>(DType::int64, {order, keys.size()}, out, stride);
  });
}

Extents checked_kth(Extents kth, Index length) {
  for (Index& each : kth) {
    if (each < -length || each >= length)
      fail_value("kth is ", each, ", which is out of bounds for an axis of size ", length, ".");
    if (each < 0) each += length;
  }
  std::ranges::sort(kth);
  return kth;
}

Array sort_long_lines(const Array& array, int axis, bool finds_order) {
  const Array lines = in_c_order(with_axis_last(array, axis));
  const Index length = array.shape()[axis];
  const Array flat = lines.reshape({-1});
  std::optional<Array> sorted;
  {
    HostWork work({{view_of(flat)}});
    const View result = work.result(flat.shape(), finds_order ? DType::int64 : array.dtype());
    work.run([&] {
      for_each_piece({0, flat.size()}, length, [&](Span line) {
        merge_sort(work, rows_of(view_of(flat), line), rows_of(result, line), finds_order);
      });
    });
    sorted = ArrayAccess::wrap(result);
  }
  return in_c_order(with_last_axis_at(sorted->reshape(lines.shape()), axis));
}

Array sort_reals(const Array& array, int axis, const Extents& places, bool finds_order) {
  const DType dtype = array.dtype();
  const DType result = finds_order ? DType::int64 : dtype;
  if (array.size() == 0) return empty(array.shape(), result);
  const Index length = array.shape()[axis];
  const Extents kth = checked_kth(places, length);
  const Index line_bytes = length * (finds_order ? 16 : std::max<Index>(size_of(dtype), 4));
  const Index cached_bytes = std::min(buffer_allowance(*current_context()), 512 * KiB);
  const Index together = finds_order || axis == array.rank() - 1
                             ? 1
                             : std::clamp<Index>(cached_bytes / line_bytes, 1, neighbouring_lines);
  const auto kernel = [&](const Lines& lines) {
    if (finds_order) return order_lines(lines, dtype, length, kth);
    if (size_of(dtype) == 8) return sort_lines<std::int64_t>(lines, dtype, length, kth, together);
    sort_lines<std::int32_t>(lines, dtype, length, kth, together);
  };
  const LineJob job{length, result, together * line_bytes, false, kernel};
  return lines_fit(array, axis, job) ? along_axis(array, axis, job)
                                     : sort_long_lines(array, axis, finds_order);
}

// The elements of each line in the given order. Both have their lines along the last axis.
Array permuted(const Array& array, const Array& order) {
  const Index length = array.shape().back();
  if (array.size() == 0) return array.astype(array.dtype());
  Extents starts = array.shape();
  starts.back() = 1;
  return take(array.reshape({-1}),
              length == array.size() ? order : order + (positions(starts) * length));
}

}  // namespace

Array sort(const Array& array, int axis, const Extents& kth) {
  axis = checked_axis(axis, array.rank());
  if (kind_of(array.dtype()) != Kind::complex) return sort_reals(array, axis, kth, false);
  const Array lines = with_axis_last(array, axis);
  return in_c_order(with_last_axis_at(permuted(lines, argsort(lines, -1, kth)), axis));
}

Array argsort(const Array& array, int axis, const Extents& kth) {
  axis = checked_axis(axis, array.rank());
  if (kind_of(array.dtype()) != Kind::complex) return sort_reals(array, axis, kth, true);
  if (array.size() > 0) checked_kth(kth, array.shape()[axis]);
  std::vector keys{array.imag(), array.real()};
  // Numbers come first, then those whose imaginary part is NaN, and last those whose real part is.
  if (reduce(Reduction::any, arrays::apply("isnan", {array.imag()})).item<bool>())
    keys.push_back(arrays::apply("isnan", {array}));
  return lexsort(keys, axis);
}

Array lexsort(const std::vector<Array>& keys, int axis) {
  if (keys.empty()) fail_type("lexsort needs at least one key.");
  axis = checked_axis(axis, keys[0].rank());
  for (const Array& key : keys) {
    if (key.shape() == keys[0].shape()) continue;
    fail_value("all keys need to be the same shape, not ", format_shape(keys[0].shape()), " and ",
               format_shape(key.shape()), ".");
  }
  Array order = argsort(with_axis_last(keys[0], axis));
  for (const Array& key : std::span(keys).subspan(1))
    order = permuted(order, argsort(permuted(with_axis_last(key, axis), order)));
  return in_c_order(with_last_axis_at(order, axis));
}

}  // namespace einfold::arrays
