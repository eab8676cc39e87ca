// What a driver runs in: its devices, its memory, and the order of its work.
//
// A driver is sequential code. Its copies and routines run in the background, each as soon as the
// earlier ones that touch the same elements are done, on whatever queue or device. So it places no
// waits: it overlaps copies with arithmetic by taking turns among buffers (linalg/tiles.h), and
// uses several devices by giving them different slabs.
//
// A driver runs twice. The dry run moves no data, and finds the memory that the real run is then
// given. So the real run may never hold more: where data decide, the dry run takes the worst case.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <optional>

#include "einfold/einfold.hpp"
#include "linalg/worker.h"
#include "machine/machine.h"
#include "runtime/allocation.h"
#include "runtime/progress.h"
#include "runtime/usage.h"

namespace einfold::linalg {

// What a dry run found. A later session on the same Machine can run the same driver from it.
struct DryRun {
  struct Needs {
    DeviceId device;
    Index stack_bytes;
    std::array<Worker::TransferNeeds, 2> transfers;
  };

  Usage usage;
  std::vector<Needs> workers;
  bool was_short;  // whether a route did not fit, so that budgets decided something

  // Whether a new run needs no look at free memory, since the caches still hold all that it takes.
  bool fits_the_caches() const;
};

class Session {
 public:
  using Driver = std::function<void()>;

  // With `forecast`, the devices need not exist, and it can only make dry runs.
  explicit Session(const Machine& machine, RunControl control = {}, bool forecast = false);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // The dry run, which throws Shortage if the driver does not fit; and then the real one, which
  // first waits for the control's stream if that is on a GPU.
  Usage run_dry(const Driver& driver);
  Usage run(const Driver& driver, DeviceId stream_device = {});

  // After a dry run; and in place of one.
  DryRun dry_run_result();
  void adopt(const DryRun& dry_run_result);

  bool dry() const { return dry_; }
  const Machine& machine() const { return machine_; }

  // Turns wrap around. On a machine without GPUs the one worker is host().
  int worker_count() const { return machine_.device_count(); }
  Worker& worker(Index turn = 0) { return workers_[turn % worker_count()]; }
  Worker& host() { return workers_.back(); }

  // Room for a column-major matrix off the GPUs: in host memory, or else in the scratch file.
  Matrix allocate_home(DType dtype, Index rows, Index columns);

  // The bytes that a worker will have free, whatever homes are allocated from now on.
  Index room_beside_homes();

  // Pins the caller's host memory until the run ends, if it can. It pays from about three passes.
  void pin(const Matrix& matrix);

  // Whether `route` would fit now, by a dry run of it that leaves no trace.
  bool fits(const Driver& route);

  // Runs `route` if it fits.
  bool attempt(const Driver& route);

  // Runs `safe` if `fast` returns false. The dry run makes room for both, and counts only `fast`.
  void with_fallback(const std::function<bool()>& fast, const Driver& safe);

  // Returns when no work that reads or writes the matrix is left, or no work at all.
  void wait(const Matrix& matrix);
  void wait();

  // Drops the work that has not started and waits for the rest, before its memory goes in a
  // failure.
  void abandon();

  // Names a method in the report.
  void note(std::string_view method);

 private:
  friend class Worker;
  friend class Scope;

  std::vector<Stack*> stacks();
  void run_part_dry(const Driver& route, bool keep_peaks);
  Index spare_host_bytes();
  void acquire(DeviceId stream_device);
  Usage usage();
  void tick();

  // A brief run on one device needs one queue and no events, so its first tasks go straight there.
  // The dispatcher starts with the first that needs another queue, or with a long run.
  bool can_skip_dispatcher();
  Dispatcher& dispatcher();

  Machine machine_;
  RunControl control_;
  bool forecast_;
  bool dry_ = true;
  bool sizes_buffers_ = true;  // false in a dry run that is to leave no trace
  bool was_short_ = false;
  Usage usage_;
  std::atomic<double> issued_flops_ = 0;
  Stack scratch_;
  Allocation scratch_file_;
  std::deque<Worker> workers_;  // the CPU's is the last
  std::vector<void*> pinned_;
  double planned_flops_ = 1;
  int direct_tasks_ = 0;
  bool is_busy_ = false;  // with tasks that skipped the dispatcher
  std::optional<Progress> progress_;
  std::optional<Dispatcher> dispatcher_;
};

// Whatever is allocated during its life, in any memory, is free again after it. Work on that memory
// may still be under way then; its next use waits as any other.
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
