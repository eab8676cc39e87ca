// The checkpoint of a contraction over ranks. The format does not depend on the number of ranks: it
// records the finished cells, and each phase's result as one tensor.
//
// A result that is not a sum is written cell by cell. A sum is saved to two places alternately, so
// that the state file always names a complete copy.
#pragma once

#include "contract/checkpoint/checkpoint.h"
#include "runtime/redistributor.h"

namespace einfold {

// With no work done, and no digest of the data.
CheckpointState initial_rank_state(const SpreadJob& job, const Spread& spread);

class RankCheckpoint : public Checkpoint {
 public:
  RankCheckpoint(Group& group, std::string folder) : Checkpoint(&group, std::move(folder)) {}

  // Throws if the saved work is of other operand values. `operands` are this rank's own parts.
  // Saved work that is damaged is dropped, with a warning. The other arguments are kept.
  void begin(const SpreadJob& job, const Spread& spread, std::span<const TensorView> operands,
             Redistributor& redistributor, const std::function<bool()>& should_stop);

  Index done() const { return state_.done.empty() ? 0 : state_.done.front(); }
  TensorView part(int phase) const;

  bool is_due() { return group_.largest(clock_seconds() >= due_ ? 1 : 0) == 1; }

  // Notes a finished cell of the current phase's result, if that is no sum, for the next save().
  void add_cell(const TensorView& cell);

  // `sum` is this rank's block of the current phase's result, if that is a sum.
  void save(Index cells_done, const TensorView* sum);

 private:
  std::uint64_t own_checksum(int phase, Span cells, const std::function<bool()>& should_stop) const;

  const SpreadJob* job_ = nullptr;
  const Spread* spread_ = nullptr;
  Redistributor* redistributor_ = nullptr;
  std::vector<TensorView> places_;      // side 0 of each phase's result
  std::uint64_t unsaved_checksum_ = 0;  // of this rank's cells since the last save
  double start_ = clock_seconds();
  double due_ = start_;
};

}  // namespace einfold
