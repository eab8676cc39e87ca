// Keeps the progress of a contraction over ranks in a shared folder. Nothing in it depends on their
// number: it has the cells that are done, and each pass's result as one whole tensor.
//
// A result that is no sum is written there cell by cell. A sum has two places, which take the
// ranks' blocks in turn, so that the state always names one that is complete.
#pragma once

#include <chrono>

#include "spread/mover.h"
#include "spread/spread.h"

namespace einfold {

struct RankState {
  std::string job_digest{};
  std::string data_digest{};
  Tree tree{};
  bool keeps_slices = false;
  std::vector<int> cuts{};
  std::vector<Grid> grids{};

  int pass = 0;              // those before it are complete
  Index done = 0;            // of its cells
  std::vector<int> sides{};  // for each pass, the place that has its result
};

std::string rank_state_path(const std::string& folder);

[[noreturn]] void refuse_rank_state(const std::string& folder, std::string_view reason);

// A line with the format's version and a digest of the next, which is JSON.
std::string format_rank_state(const RankState& state);

// Throws if it is damaged, of a later version, or of another job.
RankState parse_rank_state(const std::string& text, const std::string& folder, const Job& job);

// Collective. Nothing if the folder has none.
std::optional<RankState> read_rank_state(Group& group, const std::string& folder, const Job& job);

// All of its functions are collective but part().
class RankCheckpoint {
 public:
  // Takes the folder for this run alone.
  RankCheckpoint(Group& group, std::string folder);

  // Throws if `found` is of other values than `operands`, which are this rank's own parts.
  void begin(const SpreadJob& job, const Spread& spread, const std::optional<RankState>& found,
             std::span<const TensorPart> operands, Mover& mover,
             const std::function<bool()>& should_stop);

  int pass() const { return state_.pass; }
  Index done() const { return state_.done; }
  TensorPart part(int pass) const { return place(pass, state_.sides[pass]); }

  bool is_due();

  // `sum` is this rank's block of the current pass's result, if that is a sum.
  void save(Index done, const TensorPart* sum, Mover& mover);

  // For when the output is complete.
  void remove();

 private:
  using Clock = std::chrono::steady_clock;

  TensorPart place(int pass, int side) const;
  void commit();

  Group& group_;
  std::string folder_;
  File data_;
  RankState state_;
  std::vector<TensorPart> places_;  // the first of each pass
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace einfold
