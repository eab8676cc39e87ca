#include "sim/dense.h"

#include <cstring>

#include "base/errors.h"
#include "device/cpu/dense.h"
#include "device/gpu/dense_workspace.h"

namespace einfold::sim {
namespace {

void check_addresses(const Allocations& memory, const DenseCall& call) {
  for (const DenseOperand& operand : call.operands) {
    if (operand.rows * operand.columns == 0) continue;
    Reach reach;
    reach.extend(operand.rows, operand.row_stride);
    reach.extend(operand.columns, operand.column_stride);
    reach.extend(call.members, operand.member_stride);
    const Index size = size_of(operand.dtype);
    if (!memory.contains(operand.member<std::byte>(0) + (reach.low * size),
                         (reach.high - reach.low + 1) * size)) {
      fail_internal("an operand of ", describe(call), " is not in the memory of its device");
    }
  }
  const Index wanted = gpu::modelled_workspace(call);
  if (call.workspace_size.device_bytes < wanted ||
      (wanted > 0 && !memory.contains(call.workspace, wanted))) {
    fail_internal(describe(call), " lacks its workspace");
  }
}

// The CPU's routine has needs of its own, so the workspace that was given is only spoilt.
void compute(DenseCall call) {
  if (call.workspace_size.device_bytes > 0) {
    std::memset(call.workspace, 0xFF, call.workspace_size.device_bytes);
  }
  call.threads = 1;
  std::vector<std::byte> workspace(cpu::dense_workspace(call));
  call.workspace = workspace.data();
  call.workspace_size.device_bytes = std::ssize(workspace);
  cpu::run_dense(call);
}

}  // namespace

std::function<void()> dense_work(Simulator& simulator, int device, const DenseCall& call) {
  simulator.fail_if_due("launch");
  check_addresses(simulator.memories.at(device), call);
  const bool is_fast = call.routine == Dense::svd_fast;
  const bool diverges = ((is_fast || call.routine == Dense::svd_safe) && simulator.is_due("svd")) ||
                        (call.routine == Dense::eigh && simulator.is_due("eigh"));
  const bool is_spoilt = is_fast && simulator.is_due("polar");
  return [=] {
    compute(call);
    if (diverges) *call.operands[1].member<std::int32_t>(0) = 1;
    if (diverges || is_spoilt) {
      const DenseOperand& values = call.operands[2];
      std::memset(values.data, 0, size_of(values.dtype));
    }
  };
}

}  // namespace einfold::sim
