#include "sim/fibres.h"

#include <cstring>

#include "base/errors.h"
#include "device/cpu/fibre_check.h"
#include "device/cpu/fibre_part.h"
#include "device/cpu/fibre_product.h"

namespace einfold::sim {
namespace {

constexpr std::string_view fibre_device = "the device of a sparse product";

// For the children or parents in [first, end).
void require_items(const Allocations& memory, const FibreProduct& product, const void* data,
                   StrideOf tensor, const Addressing& addressing, Index first, Index end) {
  if (first == end) return;
  for (const Coordinate& coordinate : std::span(addressing.coordinates.data(), addressing.count))
    memory.require(coordinate.indices, {first, end - 1}, product.index_type, fibre_device);
  std::vector<Index> offsets(end - first);
  cpu::find_offsets(addressing, product.index_type, first, offsets);
  const auto [low, high] = std::ranges::minmax(offsets);
  const Reach reach = reach_of(product.axes, tensor);
  memory.require(data, {low + reach.low, high + reach.high}, product.dtype, fibre_device);
}

void require_accesses(const Allocations& memory, const FibreProduct& product) {
  if (product.starts != nullptr)
    memory.require(product.starts, {0, product.parents}, product.index_type, fibre_device);
  for (Index parent = 0; parent < product.parents; ++parent) {
    if (cpu::start_of(product, parent) > cpu::start_of(product, parent + 1))
      fail_internal("the starts of a sparse product fall");
  }
  const Index first = cpu::start_of(product, 0);
  const Index end = cpu::start_of(product, product.parents);
  if (end - first > product.children)
    fail_internal("a sparse product has ", end - first, " children, not ", product.children);
  require_items(memory, product, product.a, &Axis::a, {product.a_stride}, first, end);
  if (product.b != nullptr)
    require_items(memory, product, product.b, &Axis::b, product.in_b, first, end);
  require_items(memory, product, product.c, &Axis::c, product.in_c, 0, product.parents);
  memory.require(product.workspace, product.workspace_bytes, fibre_device);
}

}  // namespace

// The indices are known only once the queue gets this far.
std::function<void()> fibre_work(const Allocations& memory, FibreProduct product) {
  if (!normalize(product)) return [] {};
  product.threads = 1;
  return [&memory, product] {
    require_accesses(memory, product);
    // A real GPU may write anywhere in its workspace.
    if (product.workspace_bytes > 0) std::memset(product.workspace, -1, product.workspace_bytes);
    cpu::multiply_fibres(product);
  };
}

bool are_fibres_sound(const Allocations& memory, FibreCheck check) {
  const auto require = [&](const void* list, Index count) {
    memory.require(list, {0, count - 1}, check.index_type, fibre_device);
  };
  require(check.indices, check.children);
  if (check.starts == nullptr) require(check.parent_indices, check.children);
  require(check.starts == nullptr ? check.room_for_starts : check.starts, check.parents + 1);
  check.threads = 1;
  return cpu::is_sound(check);
}

}  // namespace einfold::sim
