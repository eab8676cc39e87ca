#include "linalg/real_parts.h"

namespace einfold::linalg {
namespace {

// 0 for the real part, and 1 for the imaginary.
Matrix real_view(Matrix complex, Index number) {
  complex.dtype = real_type_of(complex.dtype);
  complex.storage = complex.storage.advanced(number * size_of(complex.dtype));
  for (Index& stride : complex.strides) stride *= 2;
  return complex;
}

}  // namespace

void in_type(std::span<const Slab> slabs, DType dtype,
             const std::function<void(std::span<const Slab>)>& change) {
  if (slabs.empty() || slabs.front().matrix.dtype == dtype) return change(slabs);
  const Scope scope(*slabs.front().worker);
  std::vector<Slab> parts;
  for (const auto& [worker, x] : slabs)
    parts.push_back({worker, worker->allocate(dtype, x.rows(), 2 * x.columns(), x.members())});
  const auto copy = [&](bool is_back) {
    for (size_t i = 0; i < 2 * slabs.size(); ++i) {
      const auto& [worker, x] = slabs[i / 2];
      const Matrix view = real_view(x, i % 2 == 0 ? 0 : 1);
      const Matrix half =
          parts[i / 2].matrix.column_range(i % 2 == 0 ? 0 : x.columns(), x.columns());
      is_back ? worker->copy(half, view) : worker->copy(view, half);
    }
  };
  copy(false);
  change(parts);
  copy(true);
}

}  // namespace einfold::linalg
