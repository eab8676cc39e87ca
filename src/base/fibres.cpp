#include "base/fibres.h"

#include "base/errors.h"

namespace einfold {

bool normalize(FibreProduct& product) {
  if (product.index_type != DType::int32 && product.index_type != DType::int64)
    fail_internal("a sparse product has indices of ", name_of(product.index_type));
  if (product.parents == 0 || elements_of(product.axes, &Axis::c) == 0) return false;
  if (volume_of(product.axes) == 0) fail_internal("a sparse product sums over an empty axis");
  if (product.starts == nullptr) product.children = product.parents;
  if (product.b == nullptr) {
    product.in_b = {};
    for (Axis& axis : product.axes) axis.b = 0;
  }
  product.axes = simplify(product.axes);
  return true;
}

FibreProduct slice(FibreProduct product, size_t axis, Index first, Index count) {
  Axis& cut = product.axes[axis];
  const Index bytes = first * size_of(product.dtype);
  product.a = static_cast<const std::byte*>(product.a) + (cut.a * bytes);
  product.b = static_cast<const std::byte*>(product.b) + (cut.b * bytes);
  product.c = static_cast<std::byte*>(product.c) + (cut.c * bytes);
  cut.extent = count;
  product.axes = simplify(product.axes);
  return product;
}

}  // namespace einfold
