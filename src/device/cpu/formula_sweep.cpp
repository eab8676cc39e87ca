#include "device/cpu/formula_sweep.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/parallel.h"
#include "base/table_guard.h"
#include "device/cpu/isa.h"

namespace einfold::cpu {
namespace {

// Steps times positions: what a thread takes at a time, and what is worth waking one for.
constexpr Index task_work = Index{1} << 17;

// Fewer lanes than this do not repay the dispatch of a loop.
constexpr Index least_row = 32;

// From here on, it is quicker to run a last partial group apart than to copy all the lanes.
constexpr Index least_split_lanes = 256;

using Digits = std::array<Index, formula::most_axes>;

// An operand's axes in the order of the lanes, with contiguous neighbours merged.
struct LaneWalk {
  std::intptr_t origin;
  int axes;
  Digits extents;
  Digits strides;  // in bytes

  void add_axis(Index extent, Index stride) {
    if (axes == 0 || stride != strides[axes - 1] * extents[axes - 1]) {
      extents[axes] = 1;
      strides[axes++] = stride;
    }
    extents[axes - 1] *= extent;
  }

  // The address of the position with this number.
  std::intptr_t locate(Index at, Digits& digits) const {
    std::intptr_t address = origin;
    auto rest = static_cast<std::uint32_t>(at);
    for (int axis = 0; axis < axes - 1; ++axis) {
      const auto extent = static_cast<std::uint32_t>(extents[axis]);
      digits[axis] = rest % extent;
      rest /= extent;
      address += digits[axis] * strides[axis];
    }
    digits[axes - 1] = rest;
    return address + (digits[axes - 1] * strides[axes - 1]);
  }
};

// NOLINTNEXTLINE(performance-no-int-to-ptr): an operand of positions has no memory.
std::byte* memory_at(std::intptr_t address) { return reinterpret_cast<std::byte*>(address); }

struct RegisterFile {
  struct Register {
    alignas(group_bytes) std::array<std::byte, block_bytes + (8 * group_bytes)> bytes;
  };
  std::vector<Register> registers;
  std::vector<Lanes> slots;  // a register's lanes may also be in an operand's memory
};

class Interpreter {
 public:
  Interpreter(const LaneProgram& program, const formula::Sweep& sweep)
      : program_(program), sweep_(sweep) {
    thread_local RegisterFile file;
    const auto registers = static_cast<size_t>(program.registers);
    if (file.registers.size() < registers) file.registers.resize(registers);
    if (file.slots.size() < registers + program.constants.size())
      file.slots.resize(registers + program.constants.size());
    registers_ = file.registers.data();
    slots_ = file.slots.data();
    for (size_t i = 0; i < program.constants.size(); ++i)
      slots_[registers + i] = {reinterpret_cast<const std::byte*>(&program.constants[i]), 0};
    for (int i = 0; i < sweep.operand_count; ++i) plan_walk(i);
  }

  // `count` kept positions from `first` on, and one part of the reduced positions.
  void run(Index first, Index count, Index part) {
    const Index reduced = sweep_.reduced_positions;
    const bool is_whole = sweep_.parts == 1;
    const Index begin = is_whole ? 0 : share_begin(reduced, sweep_.parts, part);
    const Index end = is_whole ? reduced : share_begin(reduced, sweep_.parts, part + 1);
    part_ = 0;
    execute(0, program_.body, first, count);
    if (program_.folds_rows) {
      rows_ = count;
      for (Index at = begin; at < end; at += program_.block) {
        length_ = std::min(program_.block, end - at);
        execute(program_.body, program_.results, (first * reduced) + at, rows_ * length_);
      }
    } else if (program_.body == 0 && count >= least_split_lanes) {
      const Index whole_groups = count & -program_.group;
      execute(0, program_.results, first, whole_groups);
      if (whole_groups < count)
        execute(0, program_.results, first + whole_groups, count - whole_groups);
    } else {
      for (Index at = begin; at < end; ++at)
        execute(program_.body, program_.results, (at * sweep_.kept_positions) + first, count);
    }
    part_ = part;
    execute(program_.results, count_of(program_.steps), first, count);
  }

 private:
  void plan_walk(int number) {
    const auto [unit, is_folded] = program_.operands[number];
    const formula::Operand& operand = sweep_.operands[number];
    LaneWalk& walk = walks_[number];
    walk.origin = reinterpret_cast<std::intptr_t>(operand.data);
    walk.axes = 0;
    const auto add_axes = [&, bytes = unit](int begin, int end) {
      for (int axis = begin; axis < end; ++axis)
        walk.add_axis(sweep_.extents[axis], operand.strides[axis] * bytes);
    };
    if (!is_folded && program_.folds_rows) add_axes(sweep_.kept_axes, sweep_.axes);
    add_axes(0, sweep_.kept_axes);
    if (!is_folded && !program_.folds_rows) add_axes(sweep_.kept_axes, sweep_.axes);
    if (walk.axes == 0) walk.add_axis(1, 0);
  }

  std::byte* own(int slot) const { return registers_[slot].bytes.data(); }

  std::intptr_t locate(const LaneStep& step, Digits& digits) const {
    const Index to_part = part_ == 0 ? 0
                                     : part_ * sweep_.operands[step.operand].part_stride *
                                           program_.operands[step.operand].unit;
    return walks_[step.operand].locate(at_, digits) + step.offset + to_part;
  }

  bool is_one_row(const LaneStep& step, const Digits& digits, Index stride) const {
    const LaneWalk& walk = walks_[step.operand];
    return walk.strides[0] == stride && digits[0] + count_ <= walk.extents[0];
  }

  // Whether every row of the block has the same offsets, and those rise evenly.
  bool has_rising_rows(const LaneWalk& walk, const Digits& digits) const {
    const bool rows_agree =
        rows_ == 1 || (walk.axes == 2 && walk.strides[1] == 0 && walk.extents[0] == length_);
    return rows_agree && walk.strides[0] > 0 && digits[0] + length_ <= walk.extents[0];
  }

  // Loops run to the end of a group, which in memory would be past the row.
  bool ends_a_group() const { return (count_ & (program_.group - 1)) == 0; }

  void move_rows(const LaneStep& step, std::intptr_t address, Digits& digits,
                 std::array<std::byte*, 2> lanes) const {
    const auto& [origin, axes, extents, strides] = walks_[step.operand];
    for (Index left = count_;;) {
      LaneMove move{memory_at(address), strides[0], std::min(left, extents[0] - digits[0]), 0, 1,
                    lanes[0],           lanes[1]};
      if (left > move.count && digits[0] == 0) {
        move.row_stride = strides[1];
        move.rows = std::min(left / move.count, extents[1] - digits[1]);
      }
      step.move(move);
      left -= move.count * move.rows;
      if (left == 0) return;
      for (std::byte*& each : lanes) each += move.count * move.rows * step.size;
      address += (move.rows * strides[1]) - (std::exchange(digits[0], 0) * strides[0]);
      digits[1] += move.rows;
      for (int axis = 1; digits[axis] == extents[axis]; ++digits[++axis])
        address += strides[axis + 1] - (std::exchange(digits[axis], 0) * strides[axis]);
    }
  }

  void load(const LaneStep& step) {
    Digits digits;
    const std::intptr_t address = locate(step, digits);
    const auto [first, second] = step.out;
    const bool is_contiguous = is_one_row(step, digits, step.size);
    if (is_contiguous) prefetch(step, address);
    const bool needs_no_padding = ends_a_group() || step.feeds_only_rows;
    if (is_contiguous && step.may_use_memory && needs_no_padding) {
      slots_[first] = {memory_at(address), 1};
      return;
    }
    if (const LaneWalk& walk = walks_[step.operand];
        step.gives_row_positions && has_rising_rows(walk, digits)) {
      std::ranges::copy(std::array<Index, 2>{address, walk.strides[0]},
                        reinterpret_cast<Index*>(own(first)));
      slots_[first] = {own(first), 0};
      return;
    }
    const bool is_uniform = step.may_be_uniform && is_one_row(step, digits, 0);
    slots_[first] = {own(first), is_uniform ? 0 : 1};
    slots_[second] = {own(second), is_uniform ? 0 : 1};
    if (!is_uniform) move_rows(step, address, digits, {own(first), own(second)});
    if (!is_uniform && needs_no_padding) return;
    // Stale lanes in the last group might be numbers on which arithmetic is slow.
    const Index filled = is_uniform ? 0 : count_;
    step.move({memory_at(address), 0, program_.group - (filled & (program_.group - 1)), 0, 1,
               own(first) + (filled * step.size), own(second) + (filled * step.size)});
  }

  // The hardware cannot guess the jump to the next row of a reduction.
  void prefetch(const LaneStep& step, std::intptr_t row) const {
    if (program_.folds_rows || sweep_.kept_axes == sweep_.axes ||
        std::cmp_equal(count_, sweep_.kept_positions))
      return;
    row += 2 * sweep_.operands[step.operand].strides[sweep_.kept_axes] * step.size;
    for (Index at = 0; at < count_ * step.size; at += line_bytes)
      __builtin_prefetch(memory_at(row + at));
  }

  void store(const LaneStep& step) const {
    Digits digits;
    const std::intptr_t address = locate(step, digits);
    // NOLINTNEXTLINE(*-const-cast): a store only reads its lanes.
    const auto lanes = [&](int slot) { return const_cast<std::byte*>(slots_[slot].data); };
    move_rows(step, address, digits, {lanes(step.in[0]), lanes(step.in[1])});
  }

  // Returns whether the loop has also done the store that is the next step.
  bool compute(const LaneStep& step) {
    std::byte* out = own(step.out[0]);
    if (step.may_use_memory && ends_a_group()) {
      const LaneStep& next = *(&step + 1);
      Digits digits;
      const std::intptr_t address = locate(next, digits);
      if (is_one_row(next, digits, next.size)) out = memory_at(address);
    }
    const auto [a, b, a2, b2] = step.in;
    step.loop({slots_[a], slots_[b], slots_[a2], slots_[b2], out, own(step.out[1]),
               step.does == LaneStep::Does::fold_rows ? rows_ : count_, length_, step.op, step.type,
               step.function});
    slots_[step.out[0]] = {out, 1};
    slots_[step.out[1]] = {own(step.out[1]), 1};
    return out != own(step.out[0]);
  }

  void execute(int begin, int end, Index at, Index count) {
    at_ = at;
    count_ = count;
    for (int i = begin; i < end; ++i) {
      const LaneStep& step = program_.steps[i];
      if (step.does == LaneStep::Does::load) {
        load(step);
      } else if (step.does == LaneStep::Does::store) {
        store(step);
      } else if (compute(step)) {
        ++i;
      }
    }
  }

  const LaneProgram& program_;
  const formula::Sweep& sweep_;
  RegisterFile::Register* registers_;
  Lanes* slots_;
  std::array<LaneWalk, formula::most_operands> walks_;
  Index at_ = 0;  // the number of the block's first position
  Index count_ = 0;
  Index rows_ = 0;
  Index length_ = 0;
  Index part_ = 0;
};

}  // namespace

bool folds_rows(const formula::Sweep& sweep) {
  if (sweep.reduced_positions <= sweep.parts) return false;
  const Index kept = sweep.kept_positions;
  const Index length = ceil_div(sweep.reduced_positions, sweep.parts);
  return kept < least_row ? length > kept : sweep.reduced_is_faster && length >= least_row;
}

void run_lanes(const LaneProgram& program, const formula::Sweep& sweep) {
  const Index kept = sweep.kept_positions;
  if (sweep.parts == 1 && kept * sweep.reduced_positions <= program.block)
    return Interpreter(program, sweep).run(0, kept, 0);
  const Index length = ceil_div(sweep.reduced_positions, sweep.parts);
  Index step = program.block;
  if (program.folds_rows) step = sweep.parts == 1 ? std::max<Index>(step / length, 1) : 1;
  const Index blocks = ceil_div(kept, step);
  const Index units = blocks * sweep.parts;
  const Index per_task = ceil_div(task_work, step * length * std::max(count_of(program.steps), 1));
  parallel_for(ceil_div(units, per_task), sweep.threads, [&](Index task, int) {
    Interpreter interpreter(program, sweep);
    for (Index unit = task * per_task; unit < std::min((task + 1) * per_task, units); ++unit) {
      const Index first = unit % blocks * step;
      interpreter.run(first, std::min(step, kept - first), unit / blocks);
    }
  });
}

void run_sweep(const formula::Sweep& sweep) {
  run_lanes(compile_lanes(sweep, folds_rows(sweep)), sweep);
}

const einfold_array_table array_table{
    .launch = [](void*,
                 const formula::Sweep* sweep) { return guard_table([&] { run_sweep(*sweep); }); },
};

}  // namespace einfold::cpu
