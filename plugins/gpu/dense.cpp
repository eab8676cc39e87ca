#include "gpu/dense.h"

#include <map>
#include <mutex>

#include "gpu/eigh.h"

namespace einfold::gpu {

bool is_small_batch(const DenseCall& call) {
  constexpr Index least_members = 4;
  constexpr Index most_extent = 512;
  const DenseOperand& first = call.operands[0];
  // The two halves of a solve must agree, since the batched ones keep their pivots otherwise.
  const Index columns = call.routine == Dense::getrs ? first.rows : first.columns;
  return call.members >= least_members && call.members <= INT32_MAX &&
         std::max(first.rows, columns) <= most_extent;
}

DenseWorkspace dense_workspace(int ordinal, const DenseCall& call) {
  if (is_batched_by_blas(call)) return {address_table_bytes(call), 0};
  if (call.routine <= Dense::swap_rows || call.routine >= Dense::band_panel) return {};
  // A handle of its own, since a queue's may be in a long call on another thread.
  static std::mutex mutex;
  static auto& solvers = *new std::map<int, Solver>;  // outlives the vendor's runtime
  const std::scoped_lock lock(mutex);
  return solvers[ordinal].workspace(call);
}

void run_dense(Queue& queue, const DenseCall& call) {
  if (call.routine >= Dense::band_panel) return eigh::run_stage(call, queue.stream);
  if (call.routine <= Dense::trmm || is_batched_by_blas(call)) return run_blas(queue, call);
  if (call.routine <= Dense::swap_rows) return run_elementwise(call, queue.stream);
  queue.solver.run(call, queue.stream);
}

}  // namespace einfold::gpu
