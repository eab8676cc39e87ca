#include "device/cpu/formula_sweep.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>

#include "base/dtype.h"
#include "base/parallel.h"
#include "base/table_guard.h"
#include "device/cpu/formula_lanes.h"
#include "device/cpu/isa.h"

namespace einfold::cpu {
namespace {

// Few enough lanes for several registers to fit the L1 cache, and enough to hide the dispatch.
constexpr Index block_lanes = 512;

// Instructions times positions: what a thread takes at a time, and what is worth waking one for.
constexpr Index task_work = Index{1} << 17;

using Digits = std::array<Index, formula::most_axes>;

struct RegisterFile {
  // The last two alternate as the passing register, since a result may be wider than its argument.
  alignas(
      64) std::array<std::array<formula::Word, block_lanes + lane_group>, formula::passing + 2> own;
  alignas(64) std::array<std::array<formula::Word, lane_group>, formula::most_constants> reals;
  alignas(64) std::array<std::array<std::uint32_t, lane_group>, formula::most_constants> singles;
};

// Lanes run along the kept positions, or along the reduced ones if those make the better rows.
class Interpreter {
 public:
  Interpreter(const formula::Sweep& sweep, const LaneLoops& loops, bool lanes_are_reduced)
      : sweep_(sweep),
        loops_(loops),
        file_(register_file()),
        lanes_are_reduced_(lanes_are_reduced) {
    for (int i = 0; i < count_of(registers_); ++i) registers_[i] = own(i);
    for (int i = 0; i < sweep.constant_count; ++i) {
      file_.reals[i].fill(sweep.constants[i]);
      file_.singles[i].fill(static_cast<std::uint32_t>(sweep.constants[i]));
    }
  }

  // `count` kept positions, or one if the lanes are reduced positions.
  void run(Index kept, Index count, Index part) {
    const Index begin = share_begin(sweep_.reduced_positions, sweep_.parts, part);
    const Index end = share_begin(sweep_.reduced_positions, sweep_.parts, part + 1);
    const auto span = static_cast<size_t>(std::clamp(end - begin, Index{1}, block_lanes));
    const Index width = lanes_are_reduced_ ? static_cast<Index>(std::bit_ceil(span)) : count;
    part_ = 0;
    count_ = width;
    execute(0, sweep_.body);
    for (Index at = begin; at < end; at += lanes_are_reduced_ ? block_lanes : 1) {
      move_to(kept, at, lanes_are_reduced_ ? std::min(block_lanes, end - at) : count);
      execute(sweep_.body, sweep_.folds);
      for (int i = sweep_.folds; i < sweep_.results; ++i) fold(sweep_.code[i]);
    }
    if (sweep_.results == sweep_.end) return;
    if (lanes_are_reduced_) join_lanes(width);
    move_to(kept, 0, count);
    part_ = part;
    execute(sweep_.results, sweep_.end);
  }

 private:
  static RegisterFile& register_file() {
    thread_local const auto file = std::make_unique<RegisterFile>();
    return *file;
  }

  std::byte* own(int number) { return reinterpret_cast<std::byte*>(file_.own[number].data()); }

  Lanes lanes(std::uint8_t number, bool is_single) const {
    if (number < formula::first_constant) return {registers_[number]};
    const int constant = number - formula::first_constant;
    const void* group = file_.reals[constant].data();
    return {static_cast<const std::byte*>(is_single ? file_.singles[constant].data() : group), 0};
  }

  std::byte* target(std::uint8_t number) {
    if (number == formula::passing) passing_slot_ ^= 1;
    std::byte* memory = own(number + (number == formula::passing ? passing_slot_ : 0));
    registers_[number] = memory;
    return memory;
  }

  void move_to(Index kept, Index reduced, Index count) {
    count_ = count;
    for (int axis = 0; axis < sweep_.axes; ++axis) {
      Index& rest = axis < sweep_.kept_axes ? kept : reduced;
      const bool is_last = axis + 1 == sweep_.kept_axes || axis + 1 == sweep_.axes;
      digits_[axis] = is_last ? rest : rest % sweep_.extents[axis];
      if (!is_last) rest /= sweep_.extents[axis];
    }
  }

  // Calls visit(offset, stride, first lane, count) for each row of the block, all in elements.
  template <class Visit>
  void for_each_run(const formula::Operand& operand, const Visit& visit) const {
    Index offset = part_ * operand.part_stride;
    for (int axis = 0; axis < sweep_.axes; ++axis) offset += digits_[axis] * operand.strides[axis];
    if (count_ == 1) return visit(offset, 1, 0, 1);
    const int row = lanes_are_reduced_ ? sweep_.kept_axes : 0;
    Digits digits = digits_;
    for (Index lane = 0;;) {
      const Index count = std::min(count_ - lane, sweep_.extents[row] - digits[row]);
      visit(offset, operand.strides[row], lane, count);
      lane += count;
      if (lane == count_) return;
      int axis = row;
      do {
        offset -= std::exchange(digits[axis], 0) * operand.strides[axis];
        ++axis;
      } while (digits[axis] + 1 == sweep_.extents[axis]);
      ++digits[axis];
      offset += operand.strides[axis];
    }
  }

  void move(const formula::Instruction& instruction) {
    const formula::Operand& operand = sweep_.operands[instruction.b2];
    const bool loads = instruction.op == formula::Op::load;
    const Index width = instruction.type == formula::Type::single ? 4 : 8;
    const Index size = size_of(operand.dtype);
    DType dtype = operand.dtype;
    if (dtype >= DType::complex64) dtype = size == 8 ? DType::float32 : DType::float64;
    std::byte* origin = operand.data + (instruction.a2 * size / 2);
    const std::byte* held = loads ? target(instruction.out) : registers_[instruction.a];
    // NOLINTNEXTLINE(*-const-cast): a store only reads its lanes.
    auto* lanes = const_cast<std::byte*>(held);
    const bool is_verbatim =
        size == width && dtype == operand.dtype && count_ % lane_group == 0 && !operand.is_written;
    for_each_run(operand, [&](Index offset, Index stride, Index lane, Index count) {
      const LaneMove row{origin + (offset * size), stride * size, lanes + (lane * width), count,
                         dtype};
      if (loads && stride == 1 && count == count_) prefetch(operand, row.memory, size);
      if (is_verbatim && stride == 1 && count == count_) {
        registers_[instruction.out] = row.memory;
      } else {
        (loads ? loops_.load : loops_.store)(row);
      }
    });
  }

  // The hardware cannot guess the jump to the next row of a reduction.
  void prefetch(const formula::Operand& operand, const std::byte* row, Index size) const {
    if (lanes_are_reduced_ || sweep_.kept_axes == sweep_.axes) return;
    const auto ahead =
        reinterpret_cast<std::intptr_t>(row) + (2 * operand.strides[sweep_.kept_axes] * size);
    for (Index at = 0; at < count_ * size; at += line_bytes) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be past the array's end.
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + at));
    }
  }

  void number(const formula::Instruction& instruction) {
    const formula::Operand& operand = sweep_.operands[instruction.b2];
    auto* lanes = reinterpret_cast<Index*>(target(instruction.out));
    for_each_run(operand, [&](Index offset, Index stride, Index lane, Index count) {
      offset += reinterpret_cast<std::intptr_t>(operand.data);
      for (Index i = 0; i < count; ++i) lanes[lane + i] = offset + (i * stride);
    });
  }

  LaneWork work_of(const formula::Instruction& in) {
    const bool is_single = in.type == formula::Type::single;
    // The arguments are found first, since the result may take the passing register's name.
    return {in,
            lanes(in.a, is_single && in.op != formula::Op::select),
            lanes(in.b, is_single),
            lanes(in.a2, is_single),
            lanes(in.b2, is_single),
            target(in.out),
            own(in.out2),
            count_};
  }

  void execute(int begin, int end) {
    for (const formula::Instruction& in : std::span(sweep_.code + begin, sweep_.code + end)) {
      if (in.op == formula::Op::position) {
        number(in);
      } else if (in.op < formula::Op::position) {
        move(in);
      } else {
        loops_.compute(work_of(in));
        if (in.type == formula::Type::complex) registers_[in.out2] = own(in.out2);
      }
    }
  }

  // Lane loops run past the count, so the accumulator's lanes beyond it are saved and restored.
  void fold(const formula::Instruction& in) {
    if (count_ % lane_group == 0) return loops_.compute(work_of(in));
    std::array<formula::Word, lane_group> beyond;
    formula::Word* tail = file_.own[in.out].data() + count_;
    std::copy_n(tail, lane_group, beyond.begin());
    loops_.compute(work_of(in));
    std::ranges::copy(beyond, tail);
  }

  void join_lanes(Index width) {
    for (count_ = width / 2; count_ > 0; count_ /= 2) {
      for (int i = sweep_.folds; i < sweep_.results; ++i) {
        LaneWork work = work_of(sweep_.code[i]);
        work.b = {work.a.data + (count_ * 8)};
        work.b2 = {work.a2.data + (count_ * 8)};
        loops_.compute(work);
      }
    }
  }

  const formula::Sweep& sweep_;
  const LaneLoops& loops_;
  RegisterFile& file_;
  bool lanes_are_reduced_;
  std::array<const std::byte*, formula::first_constant> registers_;  // a load may point at memory
  int passing_slot_ = 0;
  Digits digits_{};
  Index count_ = 0;
  Index part_ = 0;
};

}  // namespace

void run_sweep(const formula::Sweep& sweep) {
  const Index kept = sweep.kept_positions;
  const Index length = ceil_div(sweep.reduced_positions, sweep.parts);
  const Index least_row = 2 * lane_group;
  const bool lanes_are_reduced =
      length > 1 &&
      (kept < least_row ? length > kept : sweep.reduced_is_faster && length >= least_row);
  const Index step = lanes_are_reduced ? 1 : block_lanes;
  const Index blocks = ceil_div(kept, step);
  const Index units = blocks * sweep.parts;
  const Index per_task = ceil_div(task_work, step * length * std::max(sweep.end, 1));
  const LaneLoops& loops = lane_loops();
  parallel_for(ceil_div(units, per_task), sweep.threads, [&](Index task, int) {
    Interpreter interpreter(sweep, loops, lanes_are_reduced);
    for (Index unit = task * per_task; unit < std::min((task + 1) * per_task, units); ++unit) {
      const Index first = unit % blocks * step;
      interpreter.run(first, std::min(step, kept - first), unit / blocks);
    }
  });
}

const einfold_array_table array_table{
    .launch = [](void*,
                 const formula::Sweep* sweep) { return guard_table([&] { run_sweep(*sweep); }); },
};

}  // namespace einfold::cpu
