#include "device/gpu/dense_workspace.h"

#include <algorithm>

#include "device/gpu/block_jacobi.h"

namespace einfold::gpu {

// The multiples of the matrix are those of cuSOLVER 12.0.4.
Index modelled_workspace(const DenseCall& call, const small::Chip& chip) {
  if (call.routine == Dense::block_jacobi)
    return plan_block_jacobi(call, chip).tasks > 0 ? call.members * BlockJacobi::counter_bytes : 0;
  if (call.routine >= Dense::small_cholesky) return small::workspace_bytes(call, chip);
  const DenseOperand& a = call.operands[0];
  const Index line = std::min(a.rows, a.columns) * size_of(a.dtype);
  const Index matrix = line * std::max(a.rows, a.columns);
  switch (call.routine) {
    case Dense::admit: return call.members * call.operands[3].rows * Index{sizeof(int)};
    case Dense::orgqr: return matrix;
    case Dense::getrf:
    case Dense::geqrf: return (matrix / 25) + line;
    case Dense::eigh: return ((call.vectors ? 4 : 2) * matrix) + (16 * line);
    case Dense::svd_fast: return (6 * matrix) + (16 * line);  // with room for V
    case Dense::svd_safe: return (3 * matrix) + (16 * line);
    default: return 0;
  }
}

Index fixed_workspace(const DenseCall& call) {
  if (call.routine == Dense::eigh) return 2 * MiB;
  return call.routine == Dense::geqrf || call.routine == Dense::orgqr ||
                 call.routine == Dense::svd_fast
             ? 6 * MiB
             : 0;
}

}  // namespace einfold::gpu
