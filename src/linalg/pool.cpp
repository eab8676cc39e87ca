#include "linalg/pool.h"

#include <algorithm>

#include "base/errors.h"

namespace einfold::linalg {

Matrix Pool::allocate(DType dtype, Index rows, Index columns, Index members) {
  const std::array shape{rows, columns, members};
  const Index end = used + round_up(checked_volume(shape, size_of(dtype), "a matrix"), alignment);
  if (end > capacity) throw Shortage(storage.device, end, capacity);
  if (end > backed) fail_internal("a factorization takes more memory than its dry run did");
  const Matrix start{.storage = storage, .offset = used, .dtype = dtype};
  used = end;
  peak = std::max(peak, used);
  return start.reshaped(rows, columns, members);
}

}  // namespace einfold::linalg
