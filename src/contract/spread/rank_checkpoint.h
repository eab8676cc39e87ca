// Keeps the progress of a contraction over ranks in a shared folder. Nothing in it depends on their
// number: it has the cells that are done, and each phase's result as one whole tensor.
//
// A result that is no sum is written there cell by cell. A sum has two places, which take the
// ranks' blocks in turn, so that the state always names one that is complete.
#pragma once

#include <chrono>

#include "contract/checkpoint/state_file.h"
#include "contract/spread/spread.h"
#include "runtime/redistributor.h"

namespace einfold {

struct RankState : SavedRun {
  std::vector<int> cuts{};
  std::vector<Grid> grids{};
  std::vector<Labels> layouts{};  // of each phase's result. Version 1 has none.

  int phase = 0;             // those before it are complete
  Index done = 0;            // of its cells
  std::vector<int> sides{};  // for each phase, the place that has its result
};

// With no work done, and no digest of the data.
RankState initial_rank_state(const SpreadJob& job, const Spread& spread);

std::string format_rank_state(const RankState& state);

// Nothing if it is damaged. Throws if it is of a later version, or of another job.
std::optional<RankState> parse_rank_state(const std::string& lines, const std::string& folder,
                                          const Job& job);

// Collective. Nothing either if the folder has none.
std::optional<RankState> read_rank_state(Group& group, const std::string& folder, const Job& job);

// All of its functions are collective but part().
class RankCheckpoint {
 public:
  // Takes the folder for this run alone.
  RankCheckpoint(Group& group, std::string folder);

  // Throws if `found` is of other values than `operands`, which are this rank's own parts.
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

  // For when the output is complete.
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
  std::vector<TensorView> places_;  // the first of each phase
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace einfold
