#include "linalg/stack.h"

#include <algorithm>

#include "base/errors.h"

namespace einfold::linalg {
namespace {

Shortage shortage_in(const Stack& stack, Index needed) {
  Shortage shortage(tier_of(stack.storage.device), "a factorization does not fit its budget.",
                    needed, stack.capacity);
  for (const Matrix& item : stack.items) {
    const std::string matrices = concat(item.members() > 1 ? concat(item.members(), " times ") : "",
                                        item.rows(), "x", item.columns(), " ", name_of(item.dtype));
    shortage.buffers.push_back(
        {item.bytes(), item.dtype == DType::uint8 ? "a routine's workspace" : matrices});
  }
  return shortage;
}

}  // namespace

Matrix Stack::allocate(DType dtype, Index rows, Index columns, Index members) {
  const std::array shape{rows, columns, members};
  const Index end = used + round_up(checked_volume(shape, size_of(dtype), "a matrix"), alignment);
  const Matrix matrix(storage.advanced(used), dtype, rows, columns, members);
  if (itemizes) {
    while (!items.empty() && items.back().storage.file_offset >= used) items.pop_back();
    items.push_back(matrix);
  }
  if (end > capacity) throw shortage_in(*this, end);
  if (end > backed) fail_internal("a factorization takes more memory than its dry run did");
  used = end;
  peak = std::max(peak, used);
  return matrix;
}

}  // namespace einfold::linalg
