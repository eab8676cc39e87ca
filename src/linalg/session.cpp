#include "linalg/session.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/parallel.h"
#include "linalg/checkpoint/step_checkpoint.h"
#include "runtime/allowance.h"

namespace einfold::linalg {
namespace {

// Pinning costs about one pass through the staging buffers.
constexpr double passes_worth_pinning = 3;

// The most tasks that may skip the dispatcher, so that the host still notices Ctrl-C.
constexpr int most_direct_tasks = Timeline::ring_size;

// A dry run passes about five million tasks a second.
constexpr Index tasks_before_sampling = Index{1} << 17;
constexpr Index tasks_between_polls = Index{1} << 16;

}  // namespace

Session::Session(const Machine& machine, RunControl control, bool forecast)
    : machine_(machine),
      control_(std::move(control)),
      forecast_(forecast),
      alone_(*this, {.workers = machine.device_count()}) {
  const Allowance allowance(machine);
  Index host_bytes = machine.usable_host_bytes();
  if (!machine.is_cpu()) {
    for (const DeviceId device : machine.devices) {
      const int number = count_of(workers_);
      workers_.emplace_back(*this, number, device, allowance.working, allowance.staging,
                            machine.usable_device_bytes(number) - allowance.working);
    }
    host_bytes = allowance.of(Tier::host);
  }
  workers_.emplace_back(*this, count_of(workers_), DeviceId{}, host_bytes, 0);
  scratch_.storage.device = {Place::file};
  scratch_.capacity = machine.scratch_budget;
  if (!forecast) return;
  for (Stack* stack : stacks()) stack->itemizes = true;
}

Session::~Session() {
  abandon();
  if (!is_pinned_) return;
  Device(worker().id()).table().dense->unpin(worker().id().ordinal, host().stack_.storage.memory);
}

std::vector<Stack*> Session::stacks() {
  std::vector<Stack*> all;
  all.reserve(workers_.size() + 1);
  all.push_back(&scratch_);
  for (Worker& each : workers_) {
    all.push_back(&each.stack_);
    if (each.surplus_.capacity > 0) all.push_back(&each.surplus_);
  }
  return all;
}

Index Session::least_available() {
  Index least = size_limit;
  for (int number = 0; number < worker_count(); ++number)
    least = std::min(least, worker(number).available());
  return least;
}

Usage Session::usage() {
  Usage total = usage_;
  total.hold({Place::file}, scratch_.peak);
  total.hold(DeviceId{}, host().arena_bytes() + machine_.store_bytes());
  for (const Worker& each : workers_) {
    const bool has_work = &each == &worker() || (!each.is_cpu() && each.arena_bytes() > 0);
    if (has_work) total.devices.push_back(each.id().name());
    if (each.is_cpu()) continue;
    total.peak_device_bytes =
        std::max(total.peak_device_bytes, static_cast<double>(each.arena_bytes()));
    total.hold(DeviceId{},
               each.staging(Direction::load).bytes() + each.staging(Direction::store).bytes());
  }
  // About half of the copies overlap arithmetic: not the first, nor the last.
  const double link =
      (((total.bytes_to_device + total.bytes_from_device) / machine_.rates.link_bandwidth) +
       (total.bytes_between_devices /
        std::max(machine_.peer_bandwidth, machine_.rates.link_bandwidth))) /
      worker_count();
  const auto [less, more] = std::minmax({total.estimated_seconds, link});
  total.estimated_seconds = more + (less / 2);
  return total;
}

Usage Session::run_dry(const Driver& driver) {
  const Scope scope(*this);
  usage_ = {};
  driver();
  Usage needed = usage();
  // Staging buffers have a minimum size and belong to no Stack, so check the host's total here.
  if (const auto host_bytes = static_cast<Index>(needed.peak_host_bytes);
      host_bytes > machine_.host_budget) {
    throw Shortage(Tier::host, "a factorization's staging does not fit its budget.", host_bytes,
                   machine_.host_budget);
  }
  return needed;
}

void Session::allow_sampling(bool at_once) { samples_from_ = at_once ? 0 : tasks_before_sampling; }

void Session::count_dry_task() {
  if (++dry_tasks_ % tasks_between_polls == 0 && control_.should_stop && control_.should_stop()) {
    throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
  }
}

bool Session::samples(Index steps_left, bool are_alike) const {
  return dry_tasks_ >= samples_from_ && steps_left > (are_alike ? 2 : sample_count + 1);
}

void Session::sample(Index first, Index end, Index groups, const std::function<void(Index)>& step) {
  has_sampled_ = true;
  const Index count = end - 1 - first;
  for (Index group = 0; group < groups; ++group) {
    const Index begin = share_begin(count, groups, group);
    const Index size = share_begin(count, groups, group + 1) - begin;
    const auto before = std::exchange<Figures>(usage_, {});
    step(first + begin + ((size - (group % 2)) / 2));
    const auto one = std::exchange<Figures>(usage_, before);
    usage_.Figures::add(one, static_cast<double>(size));
  }
  step(end - 1);
}

DryRun Session::dry_run_result() {
  DryRun found{usage(), {}, was_short_, has_sampled_};
  for (const Worker& each : workers_) {
    found.workers.push_back({each.id(), each.stack_.peak, each.surplus_.peak, each.transfers_});
  }
  return found;
}

void Session::adopt(const DryRun& dry_run_result) {
  usage_ = dry_run_result.usage;
  was_short_ = dry_run_result.was_short;
  scratch_.peak = static_cast<Index>(usage_.scratch_bytes);
  for (size_t i = 0; i < workers_.size(); ++i) {
    workers_[i].stack_.peak = dry_run_result.workers.at(i).stack_bytes;
    workers_[i].surplus_.peak = dry_run_result.workers.at(i).surplus_bytes;
    workers_[i].transfers_ = dry_run_result.workers.at(i).transfers;
  }
}

bool DryRun::fits_the_caches() const {
  const auto is_kept = [](const Needs& needs) {
    const auto& [in, out] = needs.transfers;
    return needs.stack_bytes + needs.surplus_bytes + in.transit_bytes + out.transit_bytes <=
           cached_bytes(needs.device);
  };
  return !was_short && usage.scratch_bytes == 0 && std::ranges::all_of(workers, is_kept);
}

// Data-dependent fallbacks can take more flops than were planned, hence the cap.
void Session::tick() { progress_->tick(std::min(issued_flops_ / planned_flops_, 0.99)); }

bool Session::can_skip_dispatcher() {
  if (dispatcher_ || direct_tasks_ == most_direct_tasks) return false;
  ++direct_tasks_;
  tick();
  return true;
}

Dispatcher& Session::dispatcher() {
  if (!dispatcher_) {
    dispatcher_.emplace([this] { tick(); });
    for (Worker& each : workers_) each.join(*dispatcher_);
    is_busy_ = false;
  }
  return *dispatcher_;
}

void Session::abandon() {
  dispatcher_.reset();
  if (std::exchange(is_busy_, false)) worker().queues_->drain();
}

void Session::acquire(DeviceId stream_device) {
  progress_.emplace(control_.should_stop);
  planned_flops_ = std::max(usage_.flops, 1.0);
  void* stream = stream_device.is_cpu() ? nullptr : control_.stream;
  for (Worker& each : workers_) {
    each.acquire(each.id() == stream_device ? std::exchange(stream, nullptr) : nullptr);
  }
  // Its GPU may get no work.
  if (stream != nullptr) await_stream(std::array{Storage{.device = stream_device}}, stream);
  is_busy_ = !machine_.is_cpu();  // the caller's work may be pending
  if (worker_count() > 1 || was_short_ || checkpoint_ != nullptr) dispatcher();
  if (scratch_.peak > 0) {
    scratch_file_ = Allocation({Place::file}, scratch_.peak, machine_.scratch);
    scratch_.storage = scratch_file_.storage();
  }
  for (Stack* stack : stacks()) stack->backed = stack->peak;
  dry_ = false;
  if (worker().transfers_[0].largest_bytes > 0) wait();  // the stream may yet write host memory

  const auto homes = static_cast<double>(host().stack_.peak);
  const double traffic = usage_.bytes_to_device + usage_.bytes_from_device;
  if (homes > 0 && traffic > passes_worth_pinning * homes) pin_homes();
  if (checkpoint_ == nullptr) return;
  std::vector<TensorView> memories;
  for (const Stack* stack : stacks())
    memories.push_back(TensorView::dense(Box::whole({stack->peak}), stack->storage, DType::uint8));
  checkpoint_->begin(*this, memories);
}

Usage Session::run(const Driver& driver, DeviceId stream_device) {
  acquire(stream_device);
  usage_ = {};
  try {
    driver();
    wait();
    if (checkpoint_ != nullptr) checkpoint_->end();
  } catch (...) {
    abandon();
    throw;
  }
  return usage();
}

// Host bytes that allocate_home() leaves free: for tiles on a CPU machine, or else for copies.
Index Session::spare_host_bytes() {
  const Index capacity = host().stack_.capacity;
  return machine_.is_cpu() ? std::min(capacity / 2, 4 * GiB) : std::min(capacity / 8, 64 * MiB);
}

Index Session::room_beside_homes() {
  return std::min(worker().available(), machine_.is_cpu() ? spare_host_bytes() : size_limit);
}

Matrix Session::allocate_home(DType dtype, Index rows, Index columns, Index spared) {
  Stack& stack = host().stack_;
  const Index bytes = checked_volume(std::array{rows, columns}, size_of(dtype), "a matrix");
  return (bytes <= stack.available() - std::max(spare_host_bytes(), spared) ? stack : scratch_)
      .allocate(dtype, rows, columns, 1);
}

void Session::pin_homes() {
  const Stack& homes = host().stack_;
  touch_pages(homes.storage.memory, homes.peak, machine_.threads);
  const Device device(worker().id());
  if (device.is_pinned(homes.storage.memory, 1)) return;
  is_pinned_ =
      device.table().dense->try_pin(device.id().ordinal, homes.storage.memory, homes.peak) != 0;
  if (is_pinned_) return;
  log_info(format_bytes(homes.peak),
           " are not pinned where they are, and so pass through pinned chunks");
}

void Session::run_part_dry(const Driver& route, bool keep_peaks) {
  std::vector<Stack> before;
  for (const Stack* stack : stacks()) before.push_back(*stack);
  const std::tuple state(usage_, dry_, sizes_buffers_);
  const auto restore = [&] {
    std::tie(usage_, dry_, sizes_buffers_) = state;
    auto old = before.begin();
    for (Stack* stack : stacks()) {
      if (keep_peaks) old->peak = stack->peak;
      *stack = *old++;
    }
  };
  dry_ = true;
  sizes_buffers_ = sizes_buffers_ && keep_peaks;
  for (Stack* stack : stacks()) stack->backed = size_limit;
  try {
    route();
  } catch (...) {
    restore();
    throw;
  }
  restore();
}

bool Session::fits(const Driver& route) {
  if (!dry_ && !was_short_) return true;  // every route fitted in the dry run
  try {
    run_part_dry(route, false);
    return true;
  } catch (const Shortage&) {
    was_short_ = true;
    return false;
  }
}

bool Session::attempt(const Driver& route) {
  if (!fits(route)) return false;
  const Scope scope(*this);
  route();
  return true;
}

void Session::with_fallback(const std::function<bool()>& fast, const Driver& safe) {
  const bool succeeded = [&] {
    const Scope scope(*this);
    return fast();
  }();
  if (dry_) return run_part_dry(safe, true);
  const Scope scope(*this);
  if (!succeeded) safe();
}

void Session::wait(const Footprint& footprint) {
  if (dry_ || !dispatcher_) return wait();
  dispatcher_->wait_for({&footprint, 1});
}

void Session::wait(const Matrix& matrix) {
  wait(matrix.footprint(true));
  if (checkpoint() != nullptr) checkpoint_->expose(matrix);
}

void Session::discount_work() {
  issued_flops_ += std::exchange<Figures>(usage_, {}).flops;
  tick();
}

void Session::wait() {
  if (dry_) return;
  if (dispatcher_) return dispatcher_->wait_for_all();
  if (is_busy_) worker().queues_->queue(QueueKind::compute).synchronize();
  is_busy_ = false;
}

void Session::note(std::string_view method) {
  if (std::ranges::count(usage_.methods, method) == 0) usage_.methods.emplace_back(method);
}

Scope::Scope(Session& session) {
  const std::vector<Stack*> stacks = session.stacks();
  marks_.reserve(stacks.size());
  for (Stack* stack : stacks) marks_.emplace_back(stack, stack->used);
}

Scope::~Scope() {
  for (const auto& [stack, used] : marks_) stack->used = used;
}

}  // namespace einfold::linalg
