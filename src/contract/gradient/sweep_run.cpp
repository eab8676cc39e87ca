#include "contract/gradient/sweep_run.h"

#include <atomic>
#include <list>
#include <map>

#include "contract/checkpoint/checkpoint.h"
#include "contract/run/executor.h"
#include "contract/schedule/cost.h"
#include "runtime/progress.h"
#include "runtime/task_group.h"
#include "runtime/transfer.h"

namespace einfold::gradient {
namespace {

// The host waits this often for a sweep that is not brief.
constexpr double pause_interval_seconds = 0.05;

// A save flushes two files, whatever their size.
constexpr double least_save_seconds = 2e-3;

KernelSpec simplified(KernelSpec spec) {
  spec.axes = simplify(spec.axes);
  return spec;
}

KernelSpec flat_spec(einfold_operation operation, DType from, DType to, Index elements,
                     int threads) {
  const Index read = operation == EINFOLD_ZERO ? 0 : 1;
  return simplified({operation, from, to, {{elements, read, 0, 1}}, 0, threads});
}

}  // namespace

void* RunContext::shared_stream() const {
  const auto is_there = [&](const Tensor& tensor) {
    return is_unit_cotangent(tensor) ||
           (!tensor.backing && location_of(tensor) == machine.devices.front());
  };
  return !machine.is_cpu() && std::ranges::all_of(tensors.inputs, is_there) &&
                 std::ranges::all_of(tensors.results, is_there)
             ? call.control().stream
             : nullptr;
}

// One device's arena and queue.
class SweepKernels::Worker {
 public:
  using Pause = std::function<void(double)>;  // gets the modelled seconds since its last call

  Worker(const SweepKernels& prepared, const Sweep& sweep, const RunContext& context, int device,
         std::span<const Storage> storages, void* stream)
      : prepared_(prepared),
        sweep_(sweep),
        context_(context),
        storages_(storages),
        kernels_(prepared.kernels_[device]),
        queues_(lease_queues(context.machine.devices[device])),
        queue_(queues_->queue(QueueKind::compute)),
        position_(sweep.nest.tiling.loops.size()) {
    queues_->bind(stream);
    BlockRequest request = arena_request(sweep.arena_bytes, Allowance(context.machine).working);
    request.queue = &queue_;
    arena_ = Block(context.machine.devices[device], request);
    for (size_t i = 0; i < storages.size(); ++i)
      bases_.push_back(sweep.copies[i] ? nullptr : storages[i].memory);
    bases_.push_back(arena_.data());
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // After a failure, copies and kernels may still be using the memory that is about to go.
  ~Worker() {
    if (!is_left_running_) queues_->drain();
  }

  void load_inputs() {
    const std::vector<Tensor>& inputs = context_.task.layouts.inputs;
    for (int i = 0; i < count_of(inputs); ++i) {
      const std::optional<Index> copy = sweep_.copies[i];
      if (!copy) continue;
      Axes axes = copy_axes(context_.task, i);
      sort_by_stride(axes, &Axis::c);
      move({Direction::load, storages_[i], 0, inputs[i].dtype, work_type(), std::move(axes),
            arena_.data() + *copy});
    }
  }

  void store_results() {
    const auto& [inputs, results, parts] = context_.task.layouts;
    for (size_t i = 0; i < results.size(); ++i) {
      const std::optional<Index> copy = sweep_.copies[inputs.size() + i];
      if (!copy) continue;
      const Tensor& result = results[i];
      const Shape dense = c_order_strides(result.shape);
      Axes axes;
      for (size_t axis = dense.size(); axis-- > 0;)
        axes.push_back({result.shape[axis], result.strides[axis], 0, dense[axis]});
      const DType dtype = sweep_.totals ? sweep_.total_type : work_type();
      const Index before = (*copy - sweep_.sums.begin) / size_of(work_type());
      move({Direction::store, storages_[inputs.size() + i], 0, result.dtype, dtype, std::move(axes),
            arena_.data() + sweep_.totals.value_or(sweep_.sums.begin) + (before * size_of(dtype))});
    }
  }

  void run(Span iterations, const Pause& pause) {
    if (iterations.empty() || try_graph()) return;
    const std::vector<Loop>& loops = sweep_.nest.tiling.loops;
    Index rest = iterations.begin;
    for (size_t loop = loops.size(); loop-- > 0; rest /= loops[loop].count())
      position_[loop] = rest % loops[loop].count();
    double seconds = 0;
    for (Index iteration = iterations.begin, moved = -1; iteration < iterations.end; ++iteration) {
      Index moving = iteration + 1 == iterations.end ? -1 : std::ssize(loops) - 1;
      while (moving >= 0 && position_[moving] + 1 == loops[moving].count()) --moving;
      for (Index i = sweep_.ranges[moved + 1].begin; i < sweep_.ranges[moving + 1].end; ++i) {
        queue_.launch(kernel_for(i), arguments_of(sweep_.launches[i]));
        seconds += sweep_.launches[i].seconds;
        if (seconds < pause_interval_seconds || sweep_.seconds < brief_sweep_seconds) continue;
        queue_.synchronize();
        pause(std::exchange(seconds, 0));
      }
      if (moving >= 0) ++position_[moving];
      std::fill(position_.begin() + (moving + 1), position_.end(), 0);
      moved = moving;
    }
  }

  Index total_elements() const { return sweep_.sums.size() / size_of(work_type()); }
  Storage totals() const {
    return {arena_.data() + sweep_.totals.value_or(0), queues_->device().id()};
  }

  // The gaps between the sums are added up too, so they must hold numbers.
  void clear_sums() const { run_flat(EINFOLD_ZERO, work_type(), work_type(), sums()); }
  void clear_totals() const {
    run_flat(EINFOLD_ZERO, sweep_.total_type, sweep_.total_type, totals().memory);
  }
  void add_sums_to_totals() const {
    run_flat(sweep_.total_type == work_type() ? EINFOLD_SUM : EINFOLD_CONVERT, work_type(),
             sweep_.total_type, totals().memory);
  }

  void wait() const { queue_.synchronize(); }
  void leave_running() {
    arena_.leave_running(queue_);
    is_left_running_ = true;
  }

  Figures figures() const {
    Figures figures = figures_;
    if (is_staging_) figures.hold(DeviceId{}, queues_->used_staging_bytes());
    return figures;
  }

 private:
  DType work_type() const { return context_.task.job.work_type; }
  std::byte* sums() const { return arena_.data() + sweep_.sums.begin; }

  void run_flat(einfold_operation operation, DType from, DType to, std::byte* target) const {
    const bool adds = operation != EINFOLD_ZERO;
    if (total_elements() == 0) return;
    const KernelSpec spec =
        flat_spec(operation, from, to, total_elements(), context_.machine.threads);
    queue_.launch(Kernel(queues_->device(), spec),
                  {adds ? sums() : nullptr, nullptr, target, nullptr, adds ? 1 : 0});
  }

  void move(Transfer transfer) {
    const Machine& machine = context_.machine;
    if (!machine.is_cpu() && !std::exchange(is_staging_, true)) {
      const Index largest = sweep_.totals ? sweep_.arena_bytes : sweep_.sums.end;
      for (const Direction direction : {Direction::load, Direction::store}) {
        queues_->stager(direction).reshape(staging_for(largest, Allowance(machine).staging,
                                                       machine.threads, machine.device_count()),
                                           machine.warn_on_pin_failure);
      }
    }
    figures_.add(perform(std::move(transfer), *queues_, queue_, machine.threads));
  }

  const Kernel& kernel_for(Index launch) {
    const Launch& each = sweep_.launches[launch];
    const std::vector<Loop>& loops = sweep_.nest.tiling.loops;
    const auto is_last = [&](int loop) { return position_[loop] + 1 == loops[loop].count(); };
    std::uint64_t short_loops = 0;
    for (const auto& [axis, loop] : each.uneven)
      short_loops |= is_last(loop) ? std::uint64_t{1} << loop : 0;
    if (short_loops == 0) return kernels_[launch];
    const auto found = short_kernels_.find({launch, short_loops});
    if (found != short_kernels_.end()) return found->second;
    KernelSpec spec = each.spec;
    for (const auto& [axis, loop] : each.uneven) {
      if (is_last(loop)) spec.axes[axis].extent = loops[loop].extent % loops[loop].block;
    }
    return short_kernels_
        .try_emplace({launch, short_loops}, queues_->device(), simplified(std::move(spec)))
        .first->second;
  }

  einfold_kernel_args arguments_of(const Launch& launch) const {
    const auto address = [&](const Window& window) -> std::byte* {
      if (window.start.base < 0) return nullptr;
      Index offset = window.start.offset;
      for (const auto& [loop, bytes] : window.moves) offset += position_[loop] * bytes;
      return bases_[window.start.base] + offset;
    };
    return {address(launch.tensors[0]), address(launch.tensors[1]), address(launch.tensors[2]),
            arena_.data() + launch.workspace_offset, launch.accumulates ? 1 : 0};
  }

  bool try_graph() {
    if (prepared_.predecessors_.empty() || is_observed()) return false;
    const auto list_steps = [&] {
      GraphCache::Steps steps;
      for (const std::vector<int>& after : prepared_.predecessors_) {
        steps.push_back({kernels_[steps.size()].handle(),
                         arguments_of(sweep_.launches[steps.size()]), after.data(),
                         count_of(after)});
      }
      return steps;
    };
    const std::vector<const void*> addresses(bases_.begin(), bases_.end());
    return prepared_.graphs_.try_run(queues_->device(), queue_, addresses, arena_.data(),
                                     std::cref(list_steps));
  }

  const SweepKernels& prepared_;
  const Sweep& sweep_;
  const RunContext& context_;
  std::span<const Storage> storages_;
  const std::vector<Kernel>& kernels_;
  std::map<std::pair<Index, std::uint64_t>, Kernel> short_kernels_;
  QueueLease queues_;
  const Queue& queue_;
  Block arena_;
  std::vector<std::byte*> bases_;
  Shape position_;  // of each loop
  Figures figures_;
  bool is_staging_ = false;
  bool is_left_running_ = false;
};

// Deals the iterations to the ranks and their devices, one contiguous wave at a time. So the work
// that is done is always a prefix, and a checkpoint can go on with any number of either.
class SweepKernels::Waves {
 public:
  Waves(const Sweep& sweep, const RunContext& context, std::list<Worker>& workers)
      : sweep_(sweep),
        context_(context),
        group_(context.group),
        workers_(workers),
        first_(workers.front()),
        progress_(context.call.control().should_stop),
        size_(size_of(sweep.total_type)),
        bytes_(first_.total_elements() * size_) {
    const Machine& machine = context.machine;
    if (machine.is_cpu()) return;
    const Index least = group_.least(machine.usable_host_bytes());
    chunk_bytes_ = round_up(std::min(std::clamp(least / 8, KiB, 4 * MiB), bytes_), 16);
    chunks_ = Block({}, {.bytes = 2 * chunk_bytes_, .room = machine.host_budget});
    figures_.hold(DeviceId{}, 2 * chunk_bytes_);
  }

  Figures run(std::span<const Storage> storages) {
    for (const Worker& worker : workers_) {
      worker.clear_sums();
      worker.clear_totals();
    }
    const Index iterations = sweep_.iterations();
    const Index first = context_.saved != nullptr ? resume(storages) : 0;
    for (Index done = first; done < iterations;) {
      const Index length = std::min(wave_length(done), iterations - done);
      run_wave({done, done + length});
      done += length;
      if (context_.saved != nullptr && done < iterations) save(done);
    }
    add_up();
    const auto share = static_cast<double>(iterations - first) / static_cast<double>(iterations);
    figures_.flops = share * sweep_.flops / group_.size();
    return figures_;
  }

 private:
  // By the model, and not by a clock, so that a resumed run rounds as an unbroken one does.
  Index wave_length(Index done) const {
    const double workers = group_.size() * sweep_.devices;
    auto each = static_cast<double>(sweep_.longest_wave);
    if (context_.saved != nullptr) {
      const double seconds = sweep_.seconds / static_cast<double>(sweep_.iterations());
      const double pause = least_save_seconds +
                           (static_cast<double>(bytes_) / context_.machine.rates.file_bandwidth);
      const double interval = save_interval(seconds * static_cast<double>(done), pause);
      each = std::min(each, std::ceil(interval / (seconds * workers)));
    }
    return group_.least(static_cast<Index>(std::min<double>(each * workers, size_limit)));
  }

  void run_wave(Span wave) {
    const auto share_of = [](Span span, int parts, int part) {
      return Span{span.end - share_begin(span.size(), parts, parts - part),
                  span.end - share_begin(span.size(), parts, parts - part - 1)};
    };
    const Span own = share_of(wave, group_.size(), group_.rank());
    std::atomic<double> seconds{0};
    std::atomic<bool> is_abandoned{false};
    const double before =
        static_cast<double>(wave.begin) / static_cast<double>(sweep_.iterations());
    const auto tick = [&] {
      progress_.tick(std::min(before + (seconds / sweep_.devices / sweep_.seconds), 1.0));
    };
    const auto work = [&](Worker& worker, int device) {
      const Span share = share_of(own, sweep_.devices, device);
      worker.run(share, [&](double more) {
        seconds += more;
        if (sweep_.devices == 1) tick();
        if (is_abandoned) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
      });
      if (!share.empty()) worker.add_sums_to_totals();
      worker.wait();
    };
    if (sweep_.devices == 1) {
      work(first_, 0);
      return tick();
    }
    TaskGroup threads([&] { is_abandoned = true; });
    int device = 0;
    for (Worker& worker : workers_) threads.start([&, own = device++] { work(worker, own); });
    threads.wait(tick);
  }

  StoredTile tile_of(const Storage& storage) const {
    return {storage, 0, sweep_.total_type, sweep_.total_type, {{bytes_ / size_, 1, 0, 1}}};
  }

  // Calls visit(elements, chunk) with room on the host for each piece of the first device's totals.
  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const Index elements = bytes_ / size_;
    if (context_.machine.is_cpu()) return visit(Span{0, elements}, first_.totals().memory);
    for (Index at = 0; at < elements; at += chunk_bytes_ / size_)
      visit(Span{at, std::min(at + (chunk_bytes_ / size_), elements)}, chunks_.data());
  }

  void fetch(const Worker& worker, Span elements, std::byte* chunk) {
    if (context_.machine.is_cpu()) return;
    tile_of(worker.totals()).read(elements.begin, elements.end, chunk);
    figures_.bytes_from_device += static_cast<double>(elements.size() * size_);
  }

  void deliver(Span elements, const std::byte* chunk) {
    if (context_.machine.is_cpu()) return;
    tile_of(first_.totals()).write(elements.begin, elements.end, chunk);
    figures_.bytes_to_device += static_cast<double>(elements.size() * size_);
  }

  // Leaves the sum of all totals on each rank's first device, and perhaps in the checkpoint.
  void add_up(std::optional<Index> saved_at = {}) {
    if (sweep_.devices == 1 && group_.size() == 1 && !saved_at) return;
    const Device cpu{DeviceId{}};
    const Queue queue(cpu);
    const DType dtype = sweep_.total_type;
    for (const Worker& worker : workers_) worker.wait();
    for_each_chunk([&](Span elements, std::byte* chunk) {
      fetch(first_, elements, chunk);
      for (const Worker& worker : workers_) {
        if (&worker == &first_) continue;
        fetch(worker, elements, chunk + chunk_bytes_);
        queue.launch(Kernel(cpu, flat_spec(EINFOLD_SUM, dtype, dtype, elements.size(), 1)),
                     {chunk + chunk_bytes_, nullptr, chunk, nullptr, 1});
      }
      group_.sum(chunk, elements.size(), dtype);
      if (group_.size() > 1) figures_.bytes_sent += static_cast<double>(elements.size() * size_);
      deliver(elements, chunk);
      if (!saved_at) return;
      context_.saved->data().write(chunk, elements.size() * size_,
                                   *saved_at + (elements.begin * size_));
    });
  }

  // The totals alternate between two regions, so that the last state stays whole.
  void save(Index done) {
    const bool is_keeper = group_.rank() == 0;
    add_up(is_keeper ? std::optional(next_region_) : std::nullopt);
    for (const Worker& worker : workers_) {
      if (!is_keeper || &worker != &first_) worker.clear_totals();
    }
    if (!is_keeper) return;
    context_.saved->commit({sweep_.nest, "", done, {context_.saved->region(next_region_, bytes_)}});
    next_region_ = bytes_ - next_region_;
  }

  Index resume(std::span<const Storage> storages) {
    if (group_.rank() != 0) return group_.largest(0);
    SavedWork& saved = *context_.saved;
    const std::optional<SavedState> state = saved.resume(
        context_.tensors, storages, context_.machine.threads, context_.call.control().should_stop);
    saved.data().reserve(2 * bytes_);
    figures_.hold({Place::file}, 2 * bytes_);
    if (!state || state->regions.size() != 1 || state->regions.front().bytes != bytes_)
      return group_.largest(0);
    const Index offset = state->regions.front().offset;
    next_region_ = offset == 0 ? bytes_ : 0;
    first_.wait();
    for_each_chunk([&](Span elements, std::byte* chunk) {
      saved.data().read(chunk, elements.size() * size_, offset + (elements.begin * size_));
      deliver(elements, chunk);
    });
    return group_.largest(state->done);
  }

  const Sweep& sweep_;
  const RunContext& context_;
  Group& group_;
  std::list<Worker>& workers_;
  Worker& first_;
  Progress progress_;
  Index size_;   // of one total
  Index bytes_;  // of all
  Index chunk_bytes_ = 0;
  Block chunks_;
  Index next_region_ = 0;
  Figures figures_;
};

SweepKernels::SweepKernels(const Sweep& sweep, const Machine& machine) {
  for (const DeviceId id : std::span(machine.devices).first(sweep.devices)) {
    const Device device(id);
    std::vector<Kernel>& kernels = kernels_.emplace_back();
    kernels.reserve(sweep.launches.size());
    for (const Launch& launch : sweep.launches)
      kernels.emplace_back(device, simplified(launch.spec));
  }
  if (!sweep.nest.tiling.loops.empty() || sweep.seconds >= brief_sweep_seconds ||
      !GraphCache::pays(Device(machine.devices.front()), sweep.launches.size())) {
    return;
  }
  std::vector<ArenaUse> uses;
  std::ranges::transform(sweep.launches, std::back_inserter(uses), &Launch::use);
  predecessors_ = predecessors_in(uses);
}

Figures SweepKernels::run(const Sweep& sweep, const RunContext& context) const {
  const std::vector<Storage> storages = context.open.open(
      context.tensors.inputs, context.tensors.results, context.machine,
      {.copies_operand_stores = context.saved != nullptr, .copies_result_stores = false});
  void* stream = sweep.totals ? nullptr : context.shared_stream();
  if (stream == nullptr) await_stream(storages, context.call.control().stream);

  std::list<Worker> workers;
  for (int device = 0; device < sweep.devices; ++device)
    workers.emplace_back(*this, sweep, context, device, storages, stream).load_inputs();
  Worker& first = workers.front();
  Figures figures{.flops = sweep.flops};
  if (sweep.totals) {
    figures = Waves(sweep, context, workers).run(storages);
  } else {
    Progress progress(context.call.control().should_stop);
    double done = 0;
    first.run({0, sweep.iterations()}, [&](double seconds) {
      progress.tick(std::min((done += seconds) / sweep.seconds, 1.0));
    });
  }
  first.store_results();
  stream != nullptr ? first.leave_running() : first.wait();

  for (const Worker& worker : workers) {
    const Figures own = worker.figures();
    figures.hold(own);
    figures.add(own);
  }
  figures.estimated_seconds = sweep.seconds;
  figures.hold(context.machine.devices.front(), sweep.arena_bytes);
  figures.hold(DeviceId{}, context.machine.store_bytes());
  return figures;
}

}  // namespace einfold::gradient
