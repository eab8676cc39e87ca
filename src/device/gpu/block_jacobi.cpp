#include "device/gpu/block_jacobi.h"

#include <algorithm>
#include <bit>

namespace einfold::gpu {

BlockJacobi plan_block_jacobi(const DenseCall& call, const small::Chip& chip) {
  constexpr int warp = 32;
  constexpr Index most_tasks_for_multiprocessor = 4;
  const Index order = call.operands[0].rows;
  BlockJacobi plan{};
  if (order > Index{8} * BlockJacobi::most_threads) return plan;
  plan.order = static_cast<int>(order);
  // The fastest of 4 or 8 rows and 128 to 512 threads, on an H200.
  plan.rows_for_lane = order <= 256 ? 4 : 8;
  plan.lanes = warp * static_cast<int>(ceil_div(order, Index{warp} * plan.rows_for_lane));
  const int threads = BlockJacobi::most_threads / (order <= 512 ? 2 : 1);
  plan.crews = static_cast<int>(std::bit_floor(static_cast<unsigned>(threads / plan.lanes)));
  while (plan.chip_bytes(call.dtype()) > chip.bytes) plan.crews /= 2;
  if (plan.crews == 0) return plan;
  plan.inner_rounds = std::countr_zero(static_cast<unsigned>(plan.crews));
  const Index tasks = ceil_div(order, Index{2} * plan.crews);
  if (tasks > most_tasks_for_multiprocessor * chip.multiprocessors) return plan;
  plan.tasks = static_cast<int>(tasks);
  plan.rounds = plan.inner_rounds + (2 * plan.tasks) - 1;
  return plan;
}

}  // namespace einfold::gpu
