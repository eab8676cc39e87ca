#include "contract/spread/spread_run.h"

#include <atomic>
#include <deque>

#include "base/errors.h"
#include "base/trace.h"
#include "contract/run/executor.h"
#include "contract/run/rescaling.h"
#include "contract/spread/common_exponent.h"
#include "runtime/allocation.h"
#include "runtime/queues.h"
#include "runtime/shared_part.h"
#include "runtime/task_group.h"

namespace einfold {
namespace {

// A ring of buffers for the successive boxes of one tensor.
class BoxSlots {
 public:
  BoxSlots(int count, Index bytes, DType dtype)
      : room_(DeviceId{}, count * bytes), count_(count), bytes_(bytes), dtype_(dtype) {}

  const std::optional<TensorView>& current() const { return current_; }

  const TensorView& next(const Box& box) {
    const Storage slot{room_.storage().memory + (next_++ % count_ * bytes_)};
    return current_.emplace(TensorView::dense(box, slot, dtype_));
  }

 private:
  Allocation room_;
  int count_;
  Index bytes_;
  DType dtype_;
  Index next_ = 0;
  std::optional<TensorView> current_;
};

class SpreadRun {
 public:
  SpreadRun(Group& group, const RankPlan& plan, std::span<const Storage> storages,
            const RunControl& control, RankCheckpoint* checkpoint)
      : group_(group),
        job_(plan.job()),
        spread_(plan.spread()),
        plan_(plan),
        extents_(job_.extents()),
        control_(control),
        checkpoint_(checkpoint),
        output_(part_at(job_.output, plan.output_home(), storages.back())),
        redistributor_(group, plan_.setup().settings, plan_.message_bytes(), plan_.gpu(),
                       plan_.setup().machine.threads),
        rooms_(spread_.tensors.size()) {
    await_stream(storages, control.stream);
    for (int i = 0; i < count_of(job_.operands); ++i) {
      parts_.push_back(part_at(spread_.tensors[i], plan_.tensor_home(i), storages[i]));
    }
  }

  SpreadOutcome run() {
    if (checkpoint_ != nullptr) {
      checkpoint_->begin(job_, spread_, parts_, redistributor_, control_.should_stop);
    }
    for (int phase = 0; phase < count_of(spread_.phases); ++phase) {
      const size_t result = parts_.size();
      if (checkpoint_ == nullptr) {
        parts_.push_back(run_phase(phase, rooms_[result]));
      } else {
        if (std::optional<Allocation> sum; phase >= checkpoint_->stage()) run_phase(phase, sum);
        parts_.push_back(checkpoint_->part(phase));
      }
      for (const int input : spread_.phases[phase].inputs) rooms_[input].reset();
    }
    if (spread_.phases.empty()) {
      const Home& home = plan_.tensor_home(count_of(parts_));
      redistributor_.clear(
          parts_.emplace_back(allocated(spread_.tensors.back(), home, rooms_.back())));
    }
    if (!spread_.ends_in_output) finish();
    figures_.bytes_sent = redistributor_.bytes_sent();
    figures_.estimated_seconds = plan_.usage().estimated_seconds;
    return {figures_, redistributor_.is_gpu_aware(), exponent_};
  }

 private:
  // A cell, with the parts that its program reads and writes.
  struct Work {
    Box cell;
    std::vector<Storage> storages{};
    std::optional<TensorView> result{};
    std::optional<SharedPart> shared{};  // if cells write a file, also on a rank that has no cell
    Index exponent = 0;
  };

  // Copies this rank's part of the last tensor to the output.
  void finish() {
    const Box& box = plan_.finished_box();
    TensorView target = output_.window(box);
    std::optional<SharedPart> shared;
    if (job_.output.layout == Layout::shared)
      target.storage = shared.emplace(redistributor_, target).diverted(target.storage);
    if (const Schedule* copy = plan_.finish_plan()) {
      RunControl control = control_;
      control.stream = nullptr;
      run_local(*copy, {parts_.back().window(box).storage, target.storage}, control,
                count_of(spread_.phases));
    }
    if (shared) shared->deliver();
  }

  TensorView part_at(const Distribution& distribution, const Home& home,
                     const Storage& storage) const {
    return {distribution.box_of(group_.rank(), extents_), storage, home};
  }

  TensorView allocated(const Distribution& distribution, const Home& home,
                       std::optional<Allocation>& room) const {
    const Index bytes = distribution.box_of(group_.rank(), extents_).volume() * size_of(home.dtype);
    return part_at(distribution, home,
                   room.emplace(home.where, bytes, plan_.setup().machine.scratch).storage());
  }

  // Returns the result's exponent with --strip-exponent, and 0 otherwise.
  Index run_local(const Schedule& plan, const std::vector<Storage>& storages,
                  const RunControl& control, int phase) {
    Outcome counted = execute_schedule(plan, storages, control);
    counted.figures.hold(plan_.held(phase));
    figures_.add(counted.figures);
    return counted.exponent;
  }

  TensorView begin_target(int number, std::optional<Allocation>& room) {
    const Phase& phase = spread_.phases[number];

    if (checkpoint_ != nullptr && !phase.is_summed) return checkpoint_->part(number);
    TensorView target = spread_.ends_in_output && &phase == &spread_.phases.back()
                            ? output_
                            : allocated(phase.target, plan_.target_home(number), room);
    if (checkpoint_ != nullptr && checkpoint_->done() > 0) {
      redistributor_.move(checkpoint_->part(number).window(target.box), target);
    } else if (phase.is_summed) {
      redistributor_.clear(target);
    }
    return target;
  }

  TensorView run_phase(int number, std::optional<Allocation>& room) {
    const TraceSpan span("stage", "pass over ranks");
    const Phase& phase = spread_.phases[number];

    figures_.add(plan_.held(number));
    TensorView target = begin_target(number, room);
    std::deque<BoxSlots> slots;  // for each input, then for the result
    for (int i = 0; i <= count_of(phase.inputs); ++i) {
      const bool is_input = i < count_of(phase.inputs);
      const Distribution& distribution = is_input ? spread_.tensors[phase.inputs[i]] : phase.target;
      const int count = is_input ? phase.input_slots[i] : phase.result_slots();
      slots.emplace_back(count, count == 0 ? 0 : plan_.slot_bytes(number, distribution),
                         distribution.dtype);
    }
    std::vector<TensorView> kept;
    if (phase.keeps_sum && group_.rank() < phase.grid.active) {
      const Box way = project(phase.grid.way(group_.rank(), extents_), phase.target.labels);
      redistributor_.clear(kept.emplace_back(slots.back().next(way)));
    }

    const Index cells = phase.grid.cells();
    Index first = checkpoint_ != nullptr ? checkpoint_->done() : 0;
    Work work = fetch(phase, first, true, slots, target);
    std::optional<Work> undelivered;
    for (; first < cells; first += phase.grid.active) {
      const Index later = first + phase.grid.active;
      std::optional<Work> next;
      run_beside(number, work, [&] {
        if (undelivered) deliver(phase, *undelivered, target);
        if (later < cells) next = fetch(phase, later, false, slots, target);
      });
      undelivered = std::move(work);
      work = std::move(next).value_or(Work{});
      if (later < cells && (checkpoint_ == nullptr || !checkpoint_->is_due())) continue;
      deliver(phase, *undelivered, target);
      undelivered.reset();
      if (checkpoint_ != nullptr) checkpoint_->save(later, phase.is_summed ? &target : nullptr);
    }
    if (phase.keeps_sum) {
      redistributor_.redistribute(kept, {&target, 1}, count_of(target.strides), target.dtype,
                                  Arrival::add);
    }
    if (phase.is_summed && phase.target.layout == Layout::copies) redistributor_.sum(target);
    if (job_.strips_exponent) exponent_ = common_.normalize(target);
    return target;
  }

  // Fetches the inputs of this rank's cell in the wave that starts with cell `first`.
  Work fetch(const Phase& phase, Index first, bool is_first_wave, std::deque<BoxSlots>& slots,
             const TensorView& target) {
    const bool has_cell =
        group_.rank() < phase.grid.active && first + group_.rank() < phase.grid.cells();
    Work work{has_cell ? phase.grid.cell(first + group_.rank(), extents_)
                       : Box::whole(Shape(extents_.size()))};
    for (int i = 0; i < count_of(phase.inputs); ++i) {
      const TensorView& own = parts_[phase.inputs[i]];
      const Box box = project(work.cell, spread_.tensors[phase.inputs[i]].labels);
      const int count = phase.input_slots[i];
      const std::optional<TensorView>& current = slots[i].current();
      if (count == 2 || (count == 1 && is_first_wave)) {
        std::vector<TensorView> wanted;
        if (!box.empty() && (!current || current->box != box)) wanted = {slots[i].next(box)};
        redistributor_.redistribute({&own, 1}, wanted, count_of(box.extents), own.dtype);
      }
      if (work.cell.empty()) continue;
      work.storages.push_back(count == 0 ? own.window(box).storage : current.value().storage);
    }
    Box box = project(work.cell, phase.target.labels);
    if (work.cell.empty()) box.extents.assign(box.extents.size(), 0);
    if (phase.target.layout == Layout::shared)
      work.shared.emplace(redistributor_, target.window(box));
    if (work.cell.empty()) return work;
    if (phase.keeps_sum) {
      work.result = slots.back().current();
    } else {
      work.result = phase.writes_target ? target.window(box) : slots.back().next(box);
    }
    Storage& result = work.result.value().storage;
    if (work.shared) result = work.shared->diverted(result);
    work.storages.push_back(result);
    return work;
  }

  void deliver(const Phase& phase, Work& work, const TensorView& target) {
    if (work.shared) {
      if (checkpoint_ != nullptr && work.result) checkpoint_->add_cell(*work.result);
      return work.shared->deliver();
    }
    if (phase.cells_add()) return;
    if (job_.strips_exponent) common_.align(work.result, work.exponent, target);
    const bool is_copied = phase.target.layout == Layout::copies;
    if (is_copied && phase.is_summed) {
      if (work.result)
        redistributor_.move(*work.result, target.window(work.result->box), Arrival::add);
    } else if (is_copied || !phase.writes_target) {
      redistributor_.redistribute({work.result ? &*work.result : nullptr, work.result ? 1U : 0U},
                                  {&target, 1}, count_of(target.strides), target.dtype,
                                  phase.is_summed ? Arrival::add : Arrival::replace);
    }
  }

  void run_cell(int number, Work& work, const RunControl& control) {
    const auto plan = plan_.cell_plan(number, work.cell);
    if (!plan->job.slice_range) {
      work.exponent = run_local(*plan, work.storages, control, number);
      return;
    }
    Schedule ranged = *plan;
    Span& slices = ranged.job.slice_range.value().slices;
    slices.begin += work.cell.origin.back();
    slices.end = slices.begin + work.cell.extents.back();
    ranged.program.slice_range = ranged.job.slice_range;
    work.exponent = run_local(ranged, work.storages, control, number);
  }

  // MPI and the caller's should_stop stay on this thread.
  void run_beside(int number, Work& work, const std::function<void()>& messages) {
    std::atomic<bool> abandoned{false};
    TaskGroup cell([&] { abandoned = true; });
    if (!work.cell.empty()) {
      cell.start([&] {
        const double beta = spread_.phases[number].cells_add() ? 1 : 0;
        run_cell(number, work,
                 {.should_stop = [&] { return abandoned.load(); }, .beta = {beta, 0}});
      });
    }
    messages();
    cell.wait([&] { check_stop(control_.should_stop); });
  }

  Group& group_;
  const SpreadJob& job_;
  const Spread& spread_;
  const RankPlan& plan_;
  Shape extents_;
  const RunControl& control_;
  RankCheckpoint* checkpoint_;
  TensorView output_;
  Redistributor redistributor_;
  std::vector<std::optional<Allocation>> rooms_;
  std::vector<TensorView> parts_;  // this rank's part of each tensor so far
  Figures figures_;
  CommonExponent common_{group_, redistributor_};
  Index exponent_ = 0;
};

}  // namespace

SpreadOutcome run_spread(Group& group, const RankPlan& plan, std::span<const Storage> storages,
                         const RunControl& control, RankCheckpoint* checkpoint) {
  return SpreadRun(group, plan, storages, control, checkpoint).run();
}

}  // namespace einfold
