#include "spread/spread_run.h"

#include <atomic>
#include <deque>
#include <future>

#include "base/trace.h"
#include "run/executor.h"
#include "run/monitor.h"
#include "run/rescaling.h"
#include "run/workbench.h"
#include "spread/common_exponent.h"

namespace einfold {
namespace {

// Memory or a scratch file of this rank's own.
class Room {
 public:
  Room(Index bytes, const Home& home, const Machine& machine) {
    if (!home.is_file()) {
      if (bytes > 0) memory_ = allocate_making_room(Device(DeviceId{}), bytes);
      return;
    }
    file_ = std::make_unique<File>(File::scratch(machine.scratch, "the --scratch file"));
    if (bytes > 0) file_->reserve(bytes);
  }

  Storage storage() const { return {.memory = memory_.get(), .file = file_.get()}; }

 private:
  Memory memory_;
  std::unique_ptr<File> file_;
};

// The buffers that the boxes of one tensor take in turn.
class BoxSlots {
 public:
  BoxSlots(int count, Index bytes, DType dtype, const Machine& machine)
      : room_(count * bytes, {}, machine), count_(count), bytes_(bytes), dtype_(dtype) {}

  const std::optional<TensorPart>& current() const { return current_; }

  const TensorPart& next(const Box& box) {
    const Storage slot{room_.storage().memory + (turn_++ % count_ * bytes_)};
    return current_.emplace(TensorPart::dense(box, slot, dtype_));
  }

 private:
  Room room_;
  int count_;
  Index bytes_;
  DType dtype_;
  Index turn_ = 0;
  std::optional<TensorPart> current_;
};

class SpreadRun {
 public:
  SpreadRun(Group& group, const SpreadRequest& request)
      : group_(group),
        request_(request),
        spread_(request.spread),
        plan_(request.plan),
        extents_(request.job.extents()),
        should_stop_(group.or_alarmed(request.control.should_stop)),
        mover_(group, plan_.site().settings, plan_.wire_bytes(), plan_.gpu(),
               plan_.site().machine.threads),
        rooms_(spread_.tensors.size()) {
    await_stream(request.storages, request.control.stream);
    for (int i = 0; i < count_of(request.job.operands); ++i) {
      parts_.push_back(part_at(spread_.tensors[i], plan_.tensor_home(i), request.storages[i]));
    }
  }

  SpreadOutcome run() {
    RankCheckpoint* checkpoint = request_.checkpoint;
    if (checkpoint != nullptr) {
      checkpoint->begin(request_.job, spread_, request_.resumed, parts_, mover_, should_stop_);
    }
    for (int pass = 0; pass < count_of(spread_.passes); ++pass) {
      const size_t result = parts_.size();
      if (checkpoint == nullptr) {
        parts_.push_back(run_pass(pass, rooms_[result]));
      } else {
        if (std::optional<Room> sum; pass >= checkpoint->pass()) run_pass(pass, sum);
        parts_.push_back(checkpoint->part(pass));
      }
      for (const int input : spread_.passes[pass].inputs) rooms_[input].reset();
    }
    if (spread_.passes.empty()) {
      const Home& home = plan_.tensor_home(count_of(parts_));
      mover_.clear(parts_.emplace_back(housed(spread_.tensors.back(), home, rooms_.back())));
    }
    if (const Report::Outline* finish = plan_.finish_plan()) {
      RunControl control = request_.control;
      control.stream = nullptr;
      control.should_stop = should_stop_;
      const Box& box = plan_.finished_box();
      run_local(*finish, {parts_.back().window(box).storage, output().window(box).storage}, control,
                count_of(spread_.passes));
    }
    figures_.bytes_sent = mover_.bytes_sent();
    return {figures_, mover_.is_gpu_aware(), exponent_};
  }

 private:
  // A cell, with the parts that its program reads and writes.
  struct Work {
    Box cell;
    std::vector<Storage> storages{};
    std::optional<TensorPart> result{};
    Index exponent = 0;
  };

  TensorPart part_at(const Holding& holding, const Home& home, Storage storage) const {
    if (storage.memory != nullptr) storage.memory += home.offset;
    return {holding.box_of(group_.rank(), extents_), storage, home.dtype, home.strides};
  }

  TensorPart output() const {
    return part_at(request_.job.output, plan_.output_home(), request_.storages.back());
  }

  TensorPart housed(const Holding& holding, const Home& home, std::optional<Room>& room) const {
    const Index bytes = holding.box_of(group_.rank(), extents_).volume() * size_of(home.dtype);
    return part_at(holding, home, room.emplace(bytes, home, plan_.site().machine).storage());
  }

  // Returns the result's exponent, if that is kept apart.
  Index run_local(const Report::Outline& plan, const std::vector<Storage>& storages,
                  const RunControl& control, int pass) {
    const Report counted = plan.stepwise
                               ? execute_rescaled(plan.job, *plan.stepwise, storages, control)
                               : execute(plan.program, plan.machine, storages, control);
    figures_.add(figures_of(counted, plan.program, plan_.held(pass)));
    return counted.exponent.value_or(0);
  }

  TensorPart begin_target(int number, std::optional<Room>& room) {
    const Pass& pass = spread_.passes[number];
    const RankCheckpoint* checkpoint = request_.checkpoint;
    if (checkpoint != nullptr && !pass.is_summed) return checkpoint->part(number);
    TensorPart target = spread_.ends_in_output && &pass == &spread_.passes.back()
                            ? output()
                            : housed(pass.target, plan_.target_home(number), room);
    if (checkpoint != nullptr && checkpoint->done() > 0) {
      mover_.move(checkpoint->part(number).window(target.box), target);
    } else if (pass.is_summed) {
      mover_.clear(target);
    }
    return target;
  }

  TensorPart run_pass(int number, std::optional<Room>& room) {
    const TraceSpan span("stage", "pass over ranks");
    const Pass& pass = spread_.passes[number];
    const Machine& machine = plan_.site().machine;
    figures_.add(plan_.held(number));
    TensorPart target = begin_target(number, room);
    std::deque<BoxSlots> slots;  // the result's are the last
    for (int i = 0; i <= count_of(pass.inputs); ++i) {
      const bool is_input = i < count_of(pass.inputs);
      const Holding& holding = is_input ? spread_.tensors[pass.inputs[i]] : pass.target;
      const int count = is_input ? pass.input_slots[i] : pass.result_slots();
      slots.emplace_back(count, count == 0 ? 0 : plan_.slot_bytes(number, holding), holding.dtype,
                         machine);
    }
    std::vector<TensorPart> kept;
    if (pass.keeps_sum && group_.rank() < pass.grid.active) {
      const Box way = project(pass.grid.way(group_.rank(), extents_), pass.target.labels);
      mover_.clear(kept.emplace_back(slots.back().next(way)));
    }
    RankCheckpoint* checkpoint = request_.checkpoint;
    const Index cells = pass.grid.cells();
    Index first = checkpoint != nullptr ? checkpoint->done() : 0;
    Work work = fetch(pass, first, true, slots, target);
    std::optional<Work> undelivered;
    for (; first < cells; first += pass.grid.active) {
      const Index later = first + pass.grid.active;
      std::optional<Work> next;
      run_beside(number, work, [&] {
        if (undelivered) deliver(pass, *undelivered, target);
        if (later < cells) next = fetch(pass, later, false, slots, target);
      });
      undelivered = std::move(work);
      work = std::move(next).value_or(Work{});
      if (later < cells && (checkpoint == nullptr || !checkpoint->is_due())) continue;
      deliver(pass, *undelivered, target);
      undelivered.reset();
      if (checkpoint != nullptr)
        checkpoint->save(later, pass.is_summed ? &target : nullptr, mover_);
    }
    if (pass.keeps_sum) {
      mover_.redistribute(kept, {&target, 1}, count_of(target.strides), target.dtype, Arrival::add);
    }
    if (pass.is_summed && pass.target.layout == Layout::copies) mover_.sum(target);
    if (request_.job.strips_exponent) exponent_ = common_.normalize(target);
    return target;
  }

  // For the turn whose first cell is `first`.
  Work fetch(const Pass& pass, Index first, bool is_first_turn, std::deque<BoxSlots>& slots,
             const TensorPart& target) {
    const bool has_cell =
        group_.rank() < pass.grid.active && first + group_.rank() < pass.grid.cells();
    Work work{has_cell ? pass.grid.cell(first + group_.rank(), extents_)
                       : Box::whole(Shape(extents_.size()))};
    for (int i = 0; i < count_of(pass.inputs); ++i) {
      const TensorPart& own = parts_[pass.inputs[i]];
      const Box box = project(work.cell, spread_.tensors[pass.inputs[i]].labels);
      const int count = pass.input_slots[i];
      const std::optional<TensorPart>& current = slots[i].current();
      if (count == 2 || (count == 1 && is_first_turn)) {
        std::vector<TensorPart> wanted;
        if (!box.empty() && (!current || current->box != box)) wanted = {slots[i].next(box)};
        mover_.redistribute({&own, 1}, wanted, count_of(box.extents), own.dtype);
      }
      if (work.cell.empty()) continue;
      work.storages.push_back(count == 0 ? own.window(box).storage : current.value().storage);
    }
    if (work.cell.empty()) return work;
    const Box box = project(work.cell, pass.target.labels);
    if (pass.keeps_sum) {
      work.result = slots.back().current();
    } else {
      work.result = pass.writes_target ? target.window(box) : slots.back().next(box);
    }
    work.storages.push_back(work.result.value().storage);
    return work;
  }

  void deliver(const Pass& pass, const Work& work, const TensorPart& target) {
    if (pass.cells_add()) return;
    if (request_.job.strips_exponent) common_.align(work.result, work.exponent, target);
    const bool is_copied = pass.target.layout == Layout::copies;
    if (is_copied && pass.is_summed) {
      if (work.result) mover_.move(*work.result, target.window(work.result->box), Arrival::add);
    } else if (is_copied || !pass.writes_target) {
      mover_.redistribute({work.result ? &*work.result : nullptr, work.result ? 1U : 0U},
                          {&target, 1}, count_of(target.strides), target.dtype,
                          pass.is_summed ? Arrival::add : Arrival::replace);
    }
  }

  void run_cell(int number, Work& work, const RunControl& control) {
    const auto plan = plan_.cell_plan(number, work.cell);
    if (!plan->job.slice_range) {
      work.exponent = run_local(*plan, work.storages, control, number);
      return;
    }
    Report::Outline ranged = *plan;
    Span& slices = ranged.job.slice_range.value().slices;
    slices.begin += work.cell.origin.back();
    slices.end = slices.begin + work.cell.extents.back();
    ranged.program.slice_range = ranged.job.slice_range;
    work.exponent = run_local(ranged, work.storages, control, number);
  }

  // MPI and the caller's should_stop stay on this thread.
  void run_beside(int number, Work& work, const std::function<void()>& messages) {
    std::atomic<bool> abandoned{false};
    std::future<void> cell;  // it joins as it is destroyed
    const auto poll = [&] {
      if (should_stop_()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
    };
    if (!work.cell.empty()) {
      cell = std::async(std::launch::async, [&] {
        const double beta = spread_.passes[number].cells_add() ? 1 : 0;
        run_cell(number, work,
                 {.should_stop = [&] { return abandoned.load(); }, .beta = {beta, 0}});
      });
    }
    try {
      messages();
      poll();
      while (cell.valid() && cell.wait_for(Monitor::period) != std::future_status::ready) poll();
    } catch (...) {
      abandoned = true;
      throw;
    }
    if (cell.valid()) cell.get();
  }

  Group& group_;
  const SpreadRequest& request_;
  const Spread& spread_;
  const RankPlan& plan_;
  Shape extents_;
  std::function<bool()> should_stop_;
  Mover mover_;
  std::vector<std::optional<Room>> rooms_;
  std::vector<TensorPart> parts_;  // this rank's, of the tensors so far
  RankFigures figures_;
  CommonExponent common_{group_, mover_};
  Index exponent_ = 0;
};

}  // namespace

SpreadOutcome run_spread(Group& group, const SpreadRequest& request) {
  return SpreadRun(group, request).run();
}

}  // namespace einfold
