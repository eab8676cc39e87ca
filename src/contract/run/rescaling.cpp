#include "contract/run/rescaling.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "contract/run/executor.h"
#include "contract/run/floating.h"
#include "runtime/allocation.h"
#include "runtime/progress.h"
#include "runtime/queues.h"

namespace einfold {
namespace {

class Rescaling {
 public:
  Rescaling(const Job& job, const Stepwise& stepwise, const std::vector<Storage>& storages,
            const RunControl& control)
      : job_(job),
        stepwise_(stepwise),
        storages_(storages),
        control_{.should_stop = control.should_stop},
        progress_(control.should_stop),
        arena_(DeviceId{}, {.bytes = stepwise.arena_bytes}),
        positions_(job_.expression.extents.size()),
        sum_(floating(stepwise.sum_offset, stepwise.entries.back().elements, stepwise.sum_type)) {
    for (const Stepwise::Entry& entry : stepwise.entries) {
      values_.push_back(
          floating(entry.in_scratch ? 0 : entry.offset, entry.elements, job.work_type));
    }
    if (stepwise.scratch_bytes > 0)
      scratch_ = Allocation({Place::file}, stepwise.scratch_bytes, stepwise.machine.scratch);
  }

  Outcome run() {
    const Index units = stepwise_.slices.unit_count();
    const Index length = stepwise_.slices.unit_length();
    const auto& range = job_.slice_range;
    const double total = range
                             ? static_cast<double>(range->slices.size()) /
                                   static_cast<double>(range->output_slices * range->summed_slices)
                             : 1;
    slice_share_ = 1 / (total * stepwise_.slices.iterations());

    // Each tile is written with an exponent of its own, and rewritten once the largest is known.
    std::vector<Index> exponents;
    long double largest_bits = -HUGE_VAL;
    for (Index unit = 0; unit < units; ++unit) {
      std::memset(sum_.data, 0, sum_.elements * size_of(sum_.dtype));
      sum_.exponent = Floating::zero_exponent;
      const Span inside = range ? range->within(unit, units, length) : Span{0, length};
      for (Index i = inside.begin; i < inside.end; ++i) add_slice((unit * length) + i);
      if (const double fraction = sum_.normalize(); fraction > 0) {
        largest_bits = std::max(largest_bits, sum_.exponent + std::log2l(fraction));
      }
      exponents.push_back(sum_.exponent);
      if (units > 1) output_tile(unit).write(0, sum_.elements, sum_.data);
    }
    const long double bits_per_digit = std::log2l(10);
    const Index digits =
        std::isinf(largest_bits) ? 0 : std::lround(std::floor(largest_bits / bits_per_digit));
    for (Index unit = 0; unit < units; ++unit) {
      if (units > 1) output_tile(unit).read(0, sum_.elements, sum_.data);
      const long double bits = exponents[unit] - (digits * bits_per_digit);
      // Past these limits a tile has only zeros, infinities and NaNs, which are to stay so.
      sum_.multiply(static_cast<double>(std::exp2(std::clamp(bits, -1074.0L, 1023.0L))));
      output_tile(unit).write(0, sum_.elements, sum_.data);
    }
    figures_.hold(DeviceId{}, stepwise_.arena_bytes);
    figures_.hold({Place::file}, stepwise_.scratch_bytes);
    return {figures_, digits};
  }

 private:
  Floating floating(Index offset, Index elements, DType dtype) const {
    return {arena_.data() + offset, elements, dtype, stepwise_.machine.threads};
  }

  Storage storage_of(int index) const {
    const Stepwise::Entry& entry = stepwise_.entries[index];
    return entry.in_scratch ? scratch_.storage().advanced(entry.offset)
                            : Storage{.memory = values_[index].data};
  }

  void move_to(Index iteration) {
    for (int i = count_of(stepwise_.slices.loops) - 1; i >= 0; --i) {
      const Loop& loop = stepwise_.slices.loops[i];
      positions_[loop.label] = iteration % loop.extent;
      iteration /= loop.extent;
    }
  }

  // The current slice of an operand or the output, whose elements are numbered as in `value`.
  StoredTile tile_of(const Value& value, const Term& term, const Home& home, DType dtype) const {
    Axes axes;
    for (const Label label : std::views::reverse(value.labels)) {
      const auto axis = std::ranges::find(term.labels, label) - term.labels.begin();
      axes.push_back({job_.expression.extents[label], home.strides[axis], 0, 0});
    }
    return {storages_[home.storage], home.bytes_to(project(positions_, term.labels)), home.dtype,
            dtype, std::move(axes)};
  }

  StoredTile output_tile(Index unit) {
    move_to(unit * stepwise_.slices.unit_length());
    return tile_of(stepwise_.entries.back().value, job_.expression.output, job_.output, sum_.dtype);
  }

  void add_slice(Index iteration) {
    move_to(iteration);
    for (int i = 0; i < count_of(values_); ++i) {
      const Value& value = stepwise_.entries[i].value;
      if (value.is_input() && value.home) {
        const int operand = value.home->storage;
        tile_of(value, job_.expression.inputs[operand], job_.operands[operand], job_.work_type)
            .read(0, values_[i].elements, values_[i].data);
        if (value.home->conjugated) values_[i].conjugate();
        values_[i].exponent = 0;
      } else {
        run_step(i);
      }
      const double slices = slices_done_ + (static_cast<double>(i) / count_of(values_));
      const auto tick = [&] { progress_.tick(std::min(slices * slice_share_, 1.0)); };
      if (const Storage storage = storage_of(i); storage.file != nullptr) {
        normalize_in_file(values_[i], *storage.file, storage.file_offset, tick);
      } else {
        values_[i].normalize();
      }
      tick();
    }
    sum_.add(values_.back());
    ++slices_done_;
  }

  void run_step(int index) {
    const Stepwise::Entry& entry = stepwise_.entries[index];
    std::vector<Storage> tensors;
    Index exponent = 0;
    bool has_zero = false;
    for (const int child : {entry.value.left, entry.value.right}) {
      if (child == no_value) continue;
      tensors.push_back(storage_of(child));
      has_zero = has_zero || values_[child].exponent == Floating::zero_exponent;
      exponent += values_[child].exponent;
    }
    tensors.push_back(storage_of(index));
    // A product with zeros is all zeros, or has NaNs, which must not vanish from a later sum.
    values_[index].exponent = has_zero ? 0 : exponent;
    figures_.add(execute(entry.program, stepwise_.machine, std::move(tensors), control_));
  }

  const Job& job_;
  const Stepwise& stepwise_;
  const std::vector<Storage>& storages_;
  RunControl control_;
  Progress progress_;
  Block arena_;
  Allocation scratch_;
  std::vector<Index> positions_;  // for each label: its value if it is sliced, or 0
  std::vector<Floating> values_;
  Floating sum_;
  double slices_done_ = 0;
  double slice_share_ = 1;
  Figures figures_;
};

}  // namespace

Outcome execute_schedule(const Schedule& schedule, const std::vector<Storage>& storages,
                         const RunControl& control, StageCheckpoint* checkpoint) {
  if (!schedule.stepwise)
    return {execute(schedule.program, schedule.machine, storages, control, checkpoint)};
  check_iterations(schedule.stepwise->slices);
  await_stream(storages, control.stream);
  Outcome outcome = Rescaling(schedule.job, *schedule.stepwise, storages, control).run();
  outcome.figures.hold(DeviceId{}, schedule.machine.store_bytes());
  return outcome;
}

}  // namespace einfold
