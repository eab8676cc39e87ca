// Keeps the progress of a contraction over ranks in a shared folder. The format does not depend on
// the number of ranks: it records the finished cells, and each phase's result as one tensor.
//
// A result that is not a sum is written cell by cell. A sum is saved to two places alternately, so
// that the state file always names a complete copy.
#pragma once

#include <chrono>

#include "contract/checkpoint/state_file.h"
#include "contract/spread/spread.h"
#include "runtime/redistributor.h"

namespace einfold {

struct RankState : SavedRun {
  std::vector<int> cuts{};
  std::vector<Grid> grids{};
  std::vector<Labels> layouts{};  // of each phase's result; empty in version 1

  int phase = 0;             // earlier phases are complete
  Index done = 0;            // finished cells of `phase`
  std::vector<int> sides{};  // for each phase, which of the two places holds the result
};

// With no work done, and no digest of the data.
RankState initial_rank_state(const SpreadJob& job, const Spread& spread);

std::string format_rank_state(const RankState& state);

// Nothing if the lines are damaged. Throws for a later version or for another job.
std::optional<RankState> parse_rank_state(const std::string& lines, const std::string& folder,
                                          const Job& job);

// Collective. Like parse_rank_state(), and also nothing if the folder has no state file.
std::optional<RankState> read_rank_state(Group& group, const std::string& folder, const Job& job);

// Every function but the accessors phase(), done() and part() is collective.
class RankCheckpoint {
 public:
  // Locks the folder against other runs.
  RankCheckpoint(Group& group, std::string folder);

  // Throws if `found` was saved for other operand values. `operands` are this rank's own parts.
  // Saved work that is damaged is dropped, with a warning.
  void begin(const SpreadJob& job, const Spread& spread, const std::optional<RankState>& found,
             std::span<const TensorView> operands, Redistributor& redistributor,
             const std::function<bool()>& should_stop);

  int phase() const { return state_.phase; }
  Index done() const { return state_.done; }
  TensorView part(int phase) const { return place(phase, state_.sides[phase]); }

  bool is_due();

  // `sum` is this rank's block of the current phase's result, if that is a sum.
  void save(Index done, const TensorView* sum, Redistributor& redistributor);

  // Call once the output is complete.
  void remove();

 private:
  using Clock = std::chrono::steady_clock;

  TensorView place(int phase, int side) const;
  std::uint64_t own_checksum(int phase, Span cells, Redistributor& redistributor,
                             const std::function<bool()>& should_stop) const;
  void drop_damaged(Redistributor& redistributor, const std::function<bool()>& should_stop);
  void commit();

  Group& group_;
  StateFile file_;
  File data_;
  const Spread* spread_ = nullptr;
  Shape extents_;
  RankState state_;
  std::vector<TensorView> places_;  // side 0 of each phase's result
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace einfold
