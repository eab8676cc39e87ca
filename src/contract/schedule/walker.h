// Unrolls one device's share of a stage, an operation at a time.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// The `number`-th operation, from 1, that signals on a queue. Number 0 stands for none.
struct Ticket {
  QueueKind queue = QueueKind::compute;
  Index number = 0;
};

// Every walker of one share yields the same sequence, so each queue can have its own walker.
class Walker {
 public:
  Walker(const Stage& stage, int device);

  // Walks only `iterations`. Sums start and end at the span's ends, even in the middle of a unit.
  Walker(const Stage& stage, int device, Span iterations);

  // Moves to the next operation; false after the last.
  bool next();

  int op_index() const { return op_; }
  const Op& op() const { return stage_.ops[op_]; }
  std::span<const Ticket> waits() const { return waits_; }
  bool signals() const { return !waits_for_[op_].empty(); }
  bool accumulates() const { return op().accumulates && !starts_unit_; }

  // Iterations of this share: the number finished or passed over, and the total.
  Index done() const { return iteration_ - begin_; }
  Index total() const { return end_ - begin_; }

  // Which of the operation's splits applies to this tile.
  int diagonal() const {
    return op().splits.empty() ? 0 : stage_.ordered.diagonal_at(digits_, op().depth);
  }

  void extents(std::vector<Index>& result) const;
  Index position(int loops) const;  // numbers the positions of so many outermost loops
  int slot(int buffer) const { return slots_[buffer]; }

  // From the start of the arena or the storage.
  Index byte_offset(const Access& access) const;

 private:
  struct WaitState {
    int buffer;
    std::array<Ticket, 2> by_slot{};
  };

  void advance();
  bool find_visited();
  void begin_iteration();
  bool is_left_out() const;
  Ticket& ticket(WaitState& state) const;

  const Stage& stage_;
  Index unit_length_;
  Index part_;
  Index begin_;
  Index end_;

  Index iteration_;
  std::vector<Index> digits_;
  int moved_ = -1;  // the outermost loop that moved to reach this iteration
  bool starts_unit_ = true;
  bool ends_unit_ = false;
  int op_ = -1;
  std::vector<int> slots_;

  std::vector<WaitState> states_;            // one for each wait, in the order of the operations
  std::vector<int> first_state_;             // for each operation, where its waits start
  std::vector<std::vector<int>> waits_for_;  // for each operation, the states that await it
  std::array<Index, queue_count> signalled_{};
  std::vector<Ticket> waits_;
};

}  // namespace einfold
