// How a Group learns that one of its ranks has failed or ended, and gives all the same error.
#include <algorithm>
#include <atomic>
#include <new>

#include "base/errors.h"
#include "base/log.h"
#include "base/shortage.h"
#include "ranks/group.h"

namespace einfold {
namespace {

constexpr int alarm_tag = 1;

// A rank that has failed waits this long for the others before it sends each an alarm. When all
// fail at once, none is sent.
constexpr std::chrono::milliseconds alarm_delay{300};

// Counts the threads that are in collective work.
class CallingThread {
 public:
  CallingThread() {
    if (depth++ == 0) ++threads;
  }
  CallingThread(const CallingThread&) = delete;
  CallingThread& operator=(const CallingThread&) = delete;
  ~CallingThread() {
    if (--depth == 0) --threads;
  }

  static bool is_alone() { return threads == 1; }

 private:
  static inline std::atomic<int> threads{0};
  static inline thread_local int depth = 0;  // a thread may nest the work of several groups
};

}  // namespace

struct Group::Fault {
  struct ErrorFields {
    einfold_status status = EINFOLD_OK;
    bool has_alarmed = false;
    size_t hash = 0;
    Index needed = 0;
    Index available = 0;
    std::optional<Tier> tier{};  // of a Shortage
  };

  ErrorFields figures{};
  std::string text{};

  static Fault of(const std::exception_ptr& thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Shortage& error) {
      return {{error.status(), false, 0, error.needed(), error.available(), error.tier},
              error.what()};
    } catch (const BudgetError& error) {
      return {{error.status(), false, 0, error.needed(), error.available()}, error.what()};
    } catch (const Error& error) {
      return {{error.status()}, error.what()};
    } catch (const std::bad_alloc&) {
      return {{EINFOLD_ERROR_BUDGET}, "the host ran out of memory. Use a smaller --host-memory."};
    } catch (const std::exception& error) {
      return {{EINFOLD_ERROR_INTERNAL}, error.what()};
    } catch (...) {
      return {{EINFOLD_ERROR_INTERNAL}, "an unknown exception was thrown."};
    }
  }
};

void Group::together(const std::function<void()>& work) {
  const std::scoped_lock lock(mutex_);
  if (depth_ > 0 || (size_ == 1 && closed_.empty())) return work();
  if (!closed_.empty()) fail_setup(closed_);
  const bool may_overlap = mpi_->check_thread() == EINFOLD_MPI_MULTIPLE;
  const CallingThread calling;
  std::exception_ptr thrown;
  ++depth_;
  try {
    if (!may_overlap && !CallingThread::is_alone()) {
      warn(concat("two threads use the option comm at once, which ", mpi_->version,
                  " was not initialized for.\n  Make one call at a time, or ask MPI_Init_thread "
                  "for MPI_THREAD_MULTIPLE."));
    }
    work();
    roll_call();
  } catch (...) {
    thrown = std::current_exception();
  }
  --depth_;
  if (thrown && !failure_) join_failure(thrown);
  heard_alarm_ = false;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

Pending Group::answer() {
  Pending pending(mpi_);
  pending.add([&](auto* request) {
    return mpi_->table->reduce(comm_, &answer_, 2, EINFOLD_MPI_MAX_INT64, request);
  });
  return pending;
}

void Group::roll_call() {
  if (size_ == 1) return;
  if (depth_ == 0) fail_internal("a collective was called outside Group::together");
  if (!failure_) {
    answer_ = {};
    answer().wait();
    if (answer_.failed != 0 || answer_.left != 0) settle({});
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Group::join_failure(const std::exception_ptr& thrown) {
  // A rank that the alarm has stopped is not at fault.
  Fault own = heard_alarm_ ? Fault{} : Fault::of(thrown);
  own.figures.hash = std::hash<std::string>{}(own.text);
  answer_ = {.failed = heard_alarm_ ? 0 : size_ - rank_};
  Pending alarms(mpi_);
  Pending answered = answer();
  if (!heard_alarm_ && !answered.wait_for(alarm_delay)) {
    own.figures.has_alarmed = true;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      alarms.add([&](auto* request) {
        return mpi_->table->send(comm_, nullptr, 0, peer, alarm_tag, request);
      });
    }
  }
  answered.wait();
  settle(own);
}

void Group::settle(const Fault& own) {
  if (answer_.left != 0) {
    const int gone = size_ - static_cast<int>(answer_.left);
    closed_ = concat("rank ", gone, " (on ", host_of(gone),
                     ") has ended, or freed the communicator, without making this call.\n"
                     "  Its own output may say why.");
    failure_ = std::make_exception_ptr(Error(EINFOLD_ERROR_SETUP, closed_));
    return;
  }
  const int first = size_ - static_cast<int>(answer_.failed);
  std::vector<Fault::ErrorFields> all(size_, own.figures);
  gather_bytes(all.data(), sizeof(Fault::ErrorFields));
  Pending alarms(mpi_);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_ || !all[peer].has_alarmed) continue;
    alarms.add([&](auto* request) {
      return mpi_->table->receive(comm_, nullptr, 0, peer, alarm_tag, request);
    });
  }
  alarms.wait();
  const Fault::ErrorFields& fault = all[first];
  const auto others = size_ - 1 - std::ranges::count(all, EINFOLD_OK, &Fault::ErrorFields::status);
  std::string text = share_text(own.text, first);
  if (std::ranges::count(all, fault.hash, &Fault::ErrorFields::hash) < size_) {
    text = concat("rank ", first, " of ", size_, " (on ", host_of(first),
                  others > 0 ? concat("; ", others, " more failed too") : "", "): ", text);
  }
  if (fault.tier) {
    failure_ = std::make_exception_ptr(Shortage(*fault.tier, text, fault.needed, fault.available));
  } else if (fault.status == EINFOLD_ERROR_BUDGET) {
    failure_ = std::make_exception_ptr(BudgetError(text, fault.needed, fault.available));
  } else {
    failure_ = std::make_exception_ptr(Error(fault.status, text));
  }
}

bool Group::is_alarmed() {
  if (size_ == 1 || heard_alarm_) return heard_alarm_;
  int found = 0;
  mpi_->check(mpi_->table->probe(comm_, alarm_tag, &found));
  heard_alarm_ = found != 0;
  return heard_alarm_;
}

std::function<bool()> Group::or_alarmed(const std::function<bool()>& should_stop) {
  return [this, should_stop] { return (should_stop && should_stop()) || is_alarmed(); };
}

void Group::leave() {
  const std::scoped_lock lock(mutex_);
  if (mpi_ == nullptr || std::exchange(is_leaving_, true) || !closed_.empty()) return;
  closed_ = "the communicator of this call has been freed, or MPI finalized.";
  answer_ = {.left = size_ - rank_};
  if (size_ > 1) farewell_ = answer();
}

bool Group::has_left(bool waits) {
  // Another thread may be in a long call on this group, which then has not left.
  const auto lock = waits ? std::unique_lock(mutex_) : std::unique_lock(mutex_, std::try_to_lock);
  if (!lock || !is_leaving_) return false;
  if (waits) farewell_.wait();
  if (!farewell_.is_done()) return false;
  if (const MpiLibrary* mpi = std::exchange(mpi_, nullptr)) mpi->check(mpi->table->release(comm_));
  return true;
}

}  // namespace einfold
