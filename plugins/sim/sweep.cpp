#include "sim/sweep.h"

#include "device/cpu/formula_sweep.h"

namespace einfold::sim {

std::function<void()> sweep_work(Simulator& simulator, int device, const formula::Sweep& sweep) {
  for (const formula::Instruction& instruction : std::span(sweep.code, sweep.code + sweep.end)) {
    if (instruction.op >= formula::Op::position) continue;
    const formula::Operand& operand = sweep.operands[instruction.b2];
    Reach reach;
    reach.extend(sweep.parts, operand.part_stride);
    for (int axis = 0; axis < sweep.axes; ++axis) {
      reach.extend(sweep.extents[axis], operand.strides[axis]);
    }
    simulator.memories.at(device).require(operand.data, reach, operand.dtype,
                                          "the device of an array kernel");
  }
  formula::Sweep saved = sweep;
  saved.threads = 1;
  return [saved] { cpu::run_sweep(saved); };
}

}  // namespace einfold::sim
