#include "device/fibres.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "device/cpu/fibre_product.h"
#include "device/queue_span.h"

namespace einfold {

void multiply_fibres(const Queue& queue, const FibreProduct& product) {
  const Device& device = queue.device();
  const einfold_fibre_table* table = device.table().fibres;
  if (table == nullptr) fail_setup(device.id().name(), " has no sparse products.");
  std::optional<QueueSpan> span;
  if (is_observed()) {
    span.emplace(queue, "kernel",
                 concat("sparse product of ", product.children, "x", volume_of(product.axes), " ",
                        name_of(product.dtype)));
  }
  device.check(table->multiply(queue.handle(), &product), "run a sparse product");
}

// It holds partial sums of the parents that are shared out.
Index wanted_workspace(Place place, const FibreProduct& product) {
  if (place == Place::host) return cpu::wanted_workspace(product);
  const Index parts = product.children / 1024;
  const Index sums = elements_of(product.axes, &Axis::c) * size_of(product.dtype);
  return std::min(parts, 8 * MiB / std::max<Index>(sums, 1)) * sums;
}

}  // namespace einfold
