#include "sim/sweep.h"

#include "base/dtype.h"
#include "base/errors.h"
#include "device/cpu/formula_sweep.h"

namespace einfold::sim {

std::function<void()> sweep_work(Simulator& simulator, int device, const formula::Sweep& sweep) {
  simulator.fail_if_due("launch");
  for (const formula::Instruction& instruction : std::span(sweep.code, sweep.code + sweep.end)) {
    if (instruction.op >= formula::Op::position) continue;
    const formula::Operand& operand = sweep.operands[instruction.b2];
    Reach reach;
    reach.extend(sweep.parts, operand.part_stride);
    for (int axis = 0; axis < sweep.axes; ++axis) {
      reach.extend(sweep.extents[axis], operand.strides[axis]);
    }
    const Index size = size_of(operand.dtype);
    if (!simulator.memories.at(device).contains(operand.data + (reach.low * size),
                                                (reach.high - reach.low + 1) * size)) {
      fail_internal("an operand of an array kernel is not in the memory of its device");
    }
  }
  formula::Sweep saved = sweep;
  saved.threads = 1;
  return [saved] { cpu::run_sweep(saved); };
}

}  // namespace einfold::sim
