#include "store/array.h"

#include <algorithm>

#include "base/errors.h"
#include "expr/expression.h"

namespace einfold {

std::vector<Index> ArrayLayout::strides() const {
  if (!fortran_order) return c_order_strides(shape);
  std::vector<Index> reversed = c_order_strides(std::vector(shape.rbegin(), shape.rend()));
  std::ranges::reverse(reversed);
  return reversed;
}

Index ArrayLayout::bytes(std::string_view source) const {
  if (count_of(shape) > max_dimensions) {
    fail_value(source, " has ", shape.size(), " dimensions; the limit is ", max_dimensions, ".");
  }
  return checked_volume(shape, size_of(dtype), source);
}

std::vector<Index> without_ones(std::vector<Index> shape) {
  std::erase(shape, 1);
  return shape;
}

void refuse_changed(std::string_view source, const ArrayLayout& now) {
  fail_value(source, " has changed since it was planned for: it now holds ", name_of(now.dtype),
             " of shape ", format_shape(now.shape), ". Plan again.");
}

void DecodedFile::write(const void* source, Index count, Index at) const {
  if (const auto now = std::chrono::steady_clock::now(); decoding.should_stop && now >= next_poll) {
    if (decoding.should_stop()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
    next_poll = now + std::chrono::milliseconds(50);
  }
  if (at < 0 || at + count > bytes) fail_internal("a write falls outside ", file.name());
  file.write(source, count, offset + at);
}

}  // namespace einfold
