#include "device/fibres.h"

#include <optional>

#include "base/text.h"
#include "device/cpu/fibre_product.h"
#include "device/gpu/fibre_route.h"
#include "device/queue_span.h"

namespace einfold {

void multiply_fibres(const Queue& queue, const FibreProduct& product) {
  const Device& device = queue.device();
  std::optional<QueueSpan> span;
  if (is_observed()) {
    span.emplace(queue, "kernel",
                 concat("sparse product of ", product.children, "x", volume_of(product.axes), " ",
                        name_of(product.dtype)));
  }
  device.check(device.table().fibres->multiply(queue.handle(), &product), "run a sparse product");
}

bool are_fibres_sound(const Queue& queue, const FibreCheck& check) {
  const Device& device = queue.device();
  std::optional<QueueSpan> span;
  if (is_observed()) span.emplace(queue, "kernel", concat("check of ", check.children, " indices"));
  bool is_sound = false;
  device.check(device.table().fibres->check(queue.handle(), &check, &is_sound), "check indices");
  return is_sound;
}

Index wanted_workspace(Place place, const FibreProduct& product) {
  return place == Place::host ? cpu::wanted_workspace(product) : gpu::wanted_workspace(product);
}

}  // namespace einfold
