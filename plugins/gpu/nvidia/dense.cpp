#include "gpu/dense.h"

#include <map>
#include <mutex>

#include "device/gpu/dense_workspace.h"
#include "gpu/eigh.h"
#include "gpu/portable/dense.h"

namespace einfold::gpu {

namespace {

// All that the workspace of one of cuSOLVER's routines depends on.
std::vector<Index> shapes_of(int ordinal, const DenseCall& call) {
  std::vector<Index> key{ordinal,
                         static_cast<Index>(call.routine),
                         static_cast<Index>(call.dtype()),
                         static_cast<Index>(call.part),
                         call.vectors ? 1 : 0,
                         call.members};
  key.reserve(key.size() + (4 * call.operands.size()));
  for (const DenseOperand& each : call.operands) {
    key.insert(key.end(), {each.rows, each.columns, each.column_stride, each.member_stride});
  }
  return key;
}

// A product with a workspace takes whichever kernel a contraction would.
void multiply_as_contraction(Queue& queue, const DenseCall& call) {
  const DenseOperand& c = call.operands[0];
  const DenseOperand& a = call.operands[1];
  const DenseOperand& b = call.operands[2];
  const DenseOperand& work = call.operands[3];
  const std::array<Axis, 3> axes{{{c.rows, a.row_stride, 0, c.row_stride},
                                  {c.columns, 0, b.column_stride, c.column_stride},
                                  {a.columns, a.column_stride, b.row_stride, 0}}};
  make_launcher({EINFOLD_PRODUCT, c.dtype, c.dtype, simplify(axes), work.rows})(
      queue, {a.data, b.data, c.data, work.data, call.beta[0] != 0 ? 1 : 0});
}

}  // namespace

DenseWorkspace dense_workspace(int ordinal, const DenseCall& call) {
  if (call.routine >= Dense::small_cholesky || call.routine == Dense::admit) {
    return {modelled_workspace(call, small::current_chip()), 0};
  }
  if (is_batched_by_blas(call)) return {address_table_bytes(call), 0};
  if (call.routine <= Dense::swap_rows || call.routine >= Dense::band_panel) return {};
  // A handle of its own, since a queue's may be in a long call on another thread.
  static std::mutex mutex;
  static auto& solvers = *new std::map<int, Solver>;  // outlives the vendor's runtime
  static auto& answers = *new std::map<std::vector<Index>, DenseWorkspace>;  // asking is slow
  constexpr size_t most_answers = 4096;
  std::vector<Index> key = shapes_of(ordinal, call);
  const std::scoped_lock lock(mutex);
  if (const auto found = answers.find(key); found != answers.end()) return found->second;
  if (answers.size() >= most_answers) answers.clear();
  return answers[std::move(key)] = solvers[ordinal].workspace(call);
}

void run_dense(Queue& queue, const DenseCall& call) {
  if (call.routine == Dense::block_jacobi) return small::run_block_jacobi(call, queue.stream);
  if (call.routine >= Dense::small_cholesky) return small::run(call, queue.stream);
  if (call.routine == Dense::unchase && call.integers[1] != 0)
    return portable::undo_chase(queue, call, run_blas);
  if (call.routine >= Dense::band_panel) return eigh::run_stage(call, queue.stream);
  if (call.routine == Dense::gemm && call.operands[3].rows > 0)
    return multiply_as_contraction(queue, call);
  if (call.routine <= Dense::trmm || is_batched_by_blas(call)) return run_blas(queue, call);
  if (call.routine <= Dense::swap_rows) return run_elementwise(call, queue.stream);
  queue.solver.run(call, queue.stream);
  if (call.routine == Dense::eigh) order_eigenpairs(call, queue.stream);
}

}  // namespace einfold::gpu
