// Operations whose addresses depend on data. The host does them, a bounded piece at a time.
#include <algorithm>

#include "array/backlog.h"
#include "array/evaluate.h"
#include "base/errors.h"
#include "ranks/group.h"

namespace einfold::arrays {
namespace {

// Reading a piece is collective, so ranks with different budgets must still cut alike.
Index piece_bytes() {
  const std::shared_ptr<const Context> context = current_context();
  Index bytes = std::clamp(context->host.working / 8, KiB, 64 * MiB);
  if (context->group) context->together([&] { bytes = context->group->least(bytes); });
  return bytes;
}

// Some rows of an array, dense in host memory.
class Rows {
 public:
  explicit Rows(Array array) : array_(std::move(array)) {}

  Index row_bytes() const { return array_.size() / array_.shape()[0] * size_of(array_.dtype()); }
  std::byte* row(Index number) { return bytes_.data() + (number * row_bytes()); }
  Index* numbers() { return reinterpret_cast<Index*>(bytes_.data()); }

  void resize(Index count) { bytes_.resize(count * row_bytes()); }

  void read(Index first, Index count) {
    resize(count);
    const Array part = array_[{{first, first + count}}];
    part.read({bytes_.data(), part.dtype(), part.shape()});
  }

  void write(Index first, Index count) {
    const Array part = array_[{{first, first + count}}];
    const std::shared_ptr<const Context> context = current_context();
    const Claim claim({{view_of(part), false, true}}, *context);
    copy_now(view_of(Tensor{bytes_.data(), part.dtype(), part.shape()}), view_of(part), *context);
  }

 private:
  Array array_;
  std::vector<std::byte> bytes_;
};

// The indices as a flat int64 array, with negative ones wrapped. Throws if any is out of bounds.
Array checked_indices(const Array& array, const Array& indices) {
  if (array.rank() == 0 || !is_integral(indices.dtype())) {
    throw RangeError(RangeError::Of::index,
                     "indices must be integers, and the array must have an axis.");
  }
  const Index extent = array.shape()[0];
  Array flat = indices.astype(DType::int64).reshape({-1});
  if (flat.size() == 0) return flat;
  for (const Array& bound : {reduce(Reduction::min, flat), reduce(Reduction::max, flat)}) {
    const auto index = bound.item<Index>();
    if (index >= -extent && index < extent) continue;
    throw RangeError(
        RangeError::Of::index,
        concat("index ", index, " is out of bounds for an axis of size ", extent, "."));
  }
  return arrays::apply("where", {flat < 0, flat + extent, flat});
}

// listed[i] = array[indices[i]], or the other way round.
void move_rows(const Array& array, const Array& indices, const Array& listed, bool puts) {
  if (listed.size() == 0) return;
  Rows places(indices);
  Rows whole(array);
  Rows list(listed);
  const Index bytes = list.row_bytes();
  const Index height = std::max<Index>(piece_bytes() / std::max<Index>(bytes, 8), 1);
  for (Index first = 0; first < indices.size(); first += height) {
    const Index count = std::min(height, indices.size() - first);
    places.read(first, count);
    const std::span<const Index> wanted(places.numbers(), count);
    if (height == 1) {  // a row may be larger than any memory
      const Array there = array[{Slice::at(wanted[0])}];
      const Array here = listed[{Slice::at(first)}];
      puts ? there.assign(here) : here.assign(there);
      continue;
    }
    puts ? list.read(first, count) : list.resize(count);
    const auto [least, last] = std::ranges::minmax(wanted);
    for (Index begin = least; begin <= last;) {
      const Index end = std::min(begin + height, last + 1);
      whole.read(begin, end - begin);
      std::byte* there = whole.row(0);
      std::byte* here = list.row(0);
      Index next = last + 1;
      for (const Index index : wanted) {
        if (index >= end) next = std::min(next, index);
        if (index >= begin && index < end) {
          std::byte* row = there + ((index - begin) * bytes);
          std::memcpy(puts ? row : here, puts ? here : row, bytes);
        }
        here += bytes;
      }
      if (puts) whole.write(begin, end - begin);
      begin = next;
    }
    if (!puts) list.write(first, count);
  }
}

// The shape of array[indices].
Extents taken_shape(const Array& array, Extents shape) {
  shape.insert(shape.end(), array.shape().begin() + 1, array.shape().end());
  return shape;
}

}  // namespace

Array nonzero(const Array& array) {
  const Array mask = array.astype(DType::boolean).reshape({-1});
  Array result = empty({reduce(Reduction::sum, mask).item<Index>()}, DType::int64);
  Rows flags(mask);
  Rows found(result);
  const Index length = piece_bytes() / 8;
  for (Index first = 0, total = 0; total < result.size(); first += length) {
    const Index count = std::min(length, mask.size() - first);
    flags.read(first, count);
    found.resize(count + 1);
    const std::byte* flag = flags.row(0);
    Index* next = found.numbers();
    for (Index i = 0; i < count; ++i) {
      *next = first + i;
      next += static_cast<Index>(flag[i]);
    }
    found.write(total, next - found.numbers());
    total += next - found.numbers();
  }
  return result;
}

Array take(const Array& array, const Array& indices) {
  const Array flat = checked_indices(array, indices);
  const Array result = empty(taken_shape(array, flat.shape()), array.dtype());
  move_rows(array, flat, result, false);
  return result.reshape(taken_shape(array, indices.shape()));
}

void put(const Array& array, const Array& indices, const Array& values) {
  if (!array.is_writable()) fail_value("the array to be written is read-only. Copy it first.");
  const Array flat = checked_indices(array, indices);
  const Array listed = full(taken_shape(array, indices.shape()), values, array.dtype());
  move_rows(array, flat, listed.reshape(taken_shape(array, flat.shape())), true);
}

}  // namespace einfold::arrays
