// What a driver runs in: its devices, its memory, and the order of its work.
//
// A driver is sequential code. Its copies and routines run in the background, each as soon as
// earlier work on the same elements is done, on any queue or device. So a driver needs no explicit
// waits: it overlaps copies with arithmetic by rotating buffers (Slots in linalg/tiles.h), and uses
// several devices by giving them different slabs.
//
// A driver runs twice. The dry run moves no data, and measures the memory that the real run gets.
// The real run may never use more, so the dry run takes the worst case of data-dependent branches.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <optional>

#include "einfold/einfold.hpp"
#include "linalg/team.h"
#include "linalg/vendor_limits.h"
#include "linalg/worker.h"
#include "machine/machine.h"
#include "runtime/allocation.h"
#include "runtime/progress.h"
#include "runtime/usage.h"

namespace einfold::linalg {

class StepCheckpoint;

// What a dry run found. A later session on the same Machine can run the same driver from it.
struct DryRun {
  struct Needs {
    DeviceId device;
    Index stack_bytes;
    Index surplus_bytes;
    std::array<Worker::TransferNeeds, 2> transfers;
  };

  Usage usage;
  std::vector<Needs> workers;
  bool was_short;  // whether a route did not fit, so that budgets decided something
  bool is_sampled = false;

  // Whether the memory caches hold all that a new run needs, so free memory need not be queried.
  bool fits_the_caches() const;
};

class Session {
 public:
  using Driver = std::function<void()>;

  // With `forecast`, the devices need not exist, and the session can only make dry runs.
  explicit Session(const Machine& machine, RunControl control = {}, bool forecast = false);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // run_dry() throws Shortage if the driver does not fit. run() follows it, and first waits for the
  // RunControl's stream if `stream_device` is a GPU.
  Usage run_dry(const Driver& driver);
  Usage run(const Driver& driver, DeviceId stream_device = {});

  // dry_run_result() saves what run_dry() found. adopt() loads it, in place of a new dry run.
  DryRun dry_run_result();
  void adopt(const DryRun& dry_run_result);

  // Lets run_dry() leave out steps of repeat(). It then finds only estimates, for no real run.
  void allow_sampling(bool at_once);

  // Calls step(0) to step(count - 1). A sampling dry run that has grown long calls the first, the
  // last and a few between, and counts those for the rest. So the first or the last step must take
  // the most memory. With `are_alike`, all steps but the last cost the same.
  template <class Step>
  void repeat(Index count, const Step& step, bool are_alike = false) {
    Index next = 0;
    const Index leading = are_alike ? 0 : worker_count();
    for (; next < count && (next < leading || !samples(count - next, are_alike)); ++next)
      step(next);
    if (next < count) sample(next, count, are_alike ? 1 : sample_count, step);
  }

  bool dry() const { return dry_; }
  const Machine& machine() const { return machine_; }

  // worker() takes its index modulo worker_count(). Without GPUs the only worker is host().
  int worker_count() const { return machine_.device_count(); }
  Worker& worker(Index number = 0) { return workers_[number % worker_count()]; }
  Worker& host() { return workers_.back(); }

  Index least_available();  // on any of the workers

  // Those who work on a matrix: all ranks if it is sharded, and otherwise this process alone.
  Team& team_of(const Matrix& matrix) {
    return matrix.is_sharded() ? *matrix.shards->team : alone_;
  }
  Team& alone() { return alone_; }

  // Room for a column-major matrix off the GPUs: in host memory, or else in the scratch file.
  // Host memory is taken only if at least `spared` bytes of it stay free.
  Matrix allocate_home(DType dtype, Index rows, Index columns, Index spared = 0);

  // The bytes that a worker will have free, whatever homes are allocated from now on.
  Index room_beside_homes();

  // Whether `route` would fit now, by a dry run of it that leaves no trace.
  bool fits(const Driver& route);

  // Runs `route` if it fits.
  bool attempt(const Driver& route);

  // Runs `safe` if `fast` returns false. The dry run makes room for both, and counts only `fast`.
  void with_fallback(const std::function<bool()>& fast, const Driver& safe);

  // Runs `route` if the data calls for it. The dry run makes room for it, and does not count it.
  void rarely(bool is_needed, const Driver& route) {
    with_fallback([&] { return !is_needed; }, route);
  }

  // Waits for the work that conflicts with the footprint, or for all work.
  void wait(const Footprint& footprint);
  void wait();

  // Lets the driver fill host memory itself, before its next copy or routine. To read any memory
  // it must fetch(), since a resumed run has skipped the work that wrote it.
  void wait(const Matrix& matrix);

  // Makes run() save its progress there, or resume. checkpoint() is null in a dry run.
  void keep_in(StepCheckpoint* checkpoint) { checkpoint_ = checkpoint; }
  StepCheckpoint* checkpoint() const { return dry_ ? nullptr : checkpoint_; }

  // Takes the work so far out of the report, since an earlier run has done it.
  void discount_work();

  // Drops the work that has not started and waits for the rest. Call it on an exception, before
  // freeing memory that the work uses.
  void abandon();

  // Shares what the vendor refuses with the other sessions of one factorization.
  void heed(VendorLimits& limits) { limits_ = &limits; }

  // Names a method in the report.
  void note(std::string_view method);

 private:
  friend class Worker;
  friend class Scope;

  // The midpoints of this many groups sum a cost that grows as a square to within 0.1%.
  static constexpr Index sample_count = 16;

  bool samples(Index steps_left, bool are_alike) const;
  void sample(Index first, Index end, Index groups, const std::function<void(Index)>& step);
  void count_dry_task();
  std::vector<Stack*> stacks();
  void run_part_dry(const Driver& route, bool keep_peaks);
  Index spare_host_bytes();
  void acquire(DeviceId stream_device);
  void pin_homes();
  Usage usage();
  void tick();

  // A short run on one device needs one queue and no events, so the first tasks go straight to that
  // queue. The dispatcher starts when a task needs another queue, or after most_direct_tasks.
  bool can_skip_dispatcher();
  Dispatcher& dispatcher();

  Machine machine_;
  RunControl control_;
  bool forecast_;
  Team alone_;
  VendorLimits own_limits_;
  std::atomic<VendorLimits*> limits_ = &own_limits_;
  StepCheckpoint* checkpoint_ = nullptr;
  bool dry_ = true;
  bool sizes_buffers_ = true;  // false in a dry run that is to leave no trace
  bool was_short_ = false;
  Index samples_from_ = size_limit;  // the task of a dry run
  bool has_sampled_ = false;
  Index dry_tasks_ = 0;
  Usage usage_;
  std::atomic<double> issued_flops_ = 0;
  Stack scratch_;
  Allocation scratch_file_;
  std::deque<Worker> workers_;  // the CPU's is the last
  bool is_pinned_ = false;      // the host's stack, until the session ends
  double planned_flops_ = 1;
  int direct_tasks_ = 0;
  bool is_busy_ = false;  // with tasks that skipped the dispatcher
  std::optional<Progress> progress_;
  std::optional<Dispatcher> dispatcher_;
};

// Frees whatever was allocated during the Scope's life, in any memory. Work on that memory may
// still be running; the next task to use the same bytes waits for that work.
class Scope {
 public:
  explicit Scope(Session& session);
  explicit Scope(Worker& worker) : Scope(worker.session()) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  std::vector<std::pair<Stack*, Index>> marks_;
};

}  // namespace einfold::linalg
