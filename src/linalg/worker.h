// One device in a Session: its memory, and the copies and routines that it is given.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include "linalg/stack.h"
#include "runtime/dispatcher.h"
#include "runtime/memory.h"
#include "runtime/queues.h"

namespace einfold::linalg {

class Session;

struct Argument {
  Matrix matrix;
  bool is_written;
};
inline Argument read(const Matrix& matrix) { return {matrix, false}; }
inline Argument written(const Matrix& matrix) { return {matrix, true}; }  // and perhaps read

class Worker {
 public:
  // All of a Session's GPUs have one `capacity`, so that a tile that fits one fits all. A larger
  // GPU's `surplus` is only for rest().
  Worker(Session& session, int number, DeviceId id, Index capacity, Index staging_bytes,
         Index surplus = 0);

  Session& session() const { return session_; }
  int number() const { return number_; }  // as in Session::worker()
  DeviceId id() const { return stack_.storage.device; }
  bool is_cpu() const { return id().is_cpu(); }

  // Whether the matrix is in this worker's memory, where routines can address it.
  bool holds(const Matrix& matrix) const { return matrix.storage.device == id(); }

  // Dense and column-major, until the innermost Scope ends. Throws Shortage past the budget.
  Matrix allocate(DType dtype, Index rows, Index columns = 1, Index members = 1) {
    return stack_.allocate(dtype, rows, columns, members);
  }
  Index available() const { return stack_.available(); }

  // As allocate(), for a block that stays while tiles come and go. It takes the surplus first.
  // Returns nothing if that has no room, and fewer than `spared` bytes would be left available.
  std::optional<Matrix> rest(DType dtype, Index rows, Index columns, Index spared = 0);
  Index room_to_rest() const { return available() + surplus_.available(); }

  // Copies between any homes, strides, types and conjugations; `from` and `to` must not overlap.
  // Fastest when the side that this worker holds is dense, and in the other side's order. If either
  // side is sharded, this is the collective Team::move().
  void copy(const Matrix& from, const Matrix& to);

  // Waits for `from`, and returns its elements in column-major order. A dry run gets zeros.
  template <class T>
  std::vector<T> fetch(const Matrix& from, DType as) {
    std::vector<T> values(from.elements());
    fetch(from, host_matrix(values.data(), as, from.rows(), from.columns(), from.members()));
    return values;
  }
  void fetch(const Matrix& from, const Matrix& to);

  // As copy(), for a driver's last copy off this worker. With a single worker there is nothing left
  // to overlap, so the copy may block the caller instead of starting a thread.
  void finish(const Matrix& from, const Matrix& to);

  // `values` are of type `as`, in column-major order, and may be freed once this returns.
  void send(const void* values, DType as, const Matrix& to);

  // Runs a routine on matrices that this worker holds, and allocates its workspace. See
  // linalg/routines.h for the common routines. Does nothing if the first argument is empty.
  // A long routine runs in pieces.
  void run(DenseCall routine, std::span<const Argument> arguments, double flops = 0);
  void run(DenseCall routine, std::initializer_list<Argument> arguments, double flops = 0) {
    run(routine, std::span(arguments.begin(), arguments.size()), flops);
  }

  // The workspace that a routine needs on this worker, for a dense first operand of this shape.
  Index workspace_bytes(Dense routine, DType dtype, Index rows, Index columns) const;
  Index workspace_bytes(const DenseCall& call) const;

  // The buffer sizes that the transfers in one direction need, as found by the dry run.
  struct TransferNeeds {
    std::byte* transit = nullptr;
    Index transit_bytes = 0;
    Index largest_bytes = 0;
  };

 private:
  friend class Session;

  void copy_within(const Matrix& from, const Matrix& to);
  void copy_between_homes(const Matrix& from, const Matrix& to);
  void transfer(const Matrix& from, const Matrix& to, bool blocks,
                std::shared_ptr<void> source = {});
  void submit(QueueKind queue, std::span<const Argument> arguments, bool blocks, Work work,
              const DenseCall* routine = nullptr);
  void dispatch(QueueKind queue, std::span<const Argument> arguments, bool blocks, Work work);
  void launch(const Queue& queue, const einfold_dense_call& call, double seconds);
  void add_time(double seconds);
  Index arena_bytes() const;
  void acquire(void* stream);
  void join(Dispatcher& dispatcher);
  DenseWorkspace workspace_for(const einfold_dense_call& call) const;
  StagingShape staging(Direction direction) const;

  Session& session_;
  int number_;
  Stack stack_;
  Stack surplus_;
  Index staging_allowance_;
  Rates rates_;
  Index transit_limit_;
  std::array<TransferNeeds, 2> transfers_;  // in and out
  QueueLease queues_;
  Block arena_;
  int first_feed_ = 0;
  double unpaced_seconds_ = 0;  // of the work since the last task that waited on the host
};

}  // namespace einfold::linalg
