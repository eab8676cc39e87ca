// The loop of Cholesky, LU and QR on a matrix that no worker holds, for one process or many.
//
// Blocks of columns are loaded in rounds. A round applies the finished panels to its blocks, and
// then factors those in order, so each block is loaded and stored once. Where blocks are streamed,
// each round goes to one worker, which is left-looking. Otherwise narrow blocks are dealt to all
// workers, which is right-looking if one round holds the matrix. For Cholesky and LU the ranks form
// a Grid, so a block has only this rank's local rows.
#pragma once

#include "linalg/input.h"
#include "linalg/slabs.h"

namespace einfold::linalg {

// Where the blocks are between rounds.
enum class Blocks : std::uint8_t {
  streamed,  // in the homes of one process
  on_gpus,   // on the GPUs of one process, which hold them all: there is only one round
  on_ranks,
};

// Calls eliminate() with the best of those that suits `a` and fits.
void with_best_blocks(Session& session, const Matrix& a,
                      const std::function<void(Blocks)>& eliminate);

class Elimination {
 public:
  Elimination(const Elimination&) = delete;
  Elimination& operator=(const Elimination&) = delete;
  virtual ~Elimination() = default;

 protected:
  // `routine` factors a block. Ranks copy `a` into dealt blocks, which `a_` then is.
  Elimination(Session& session, const Input& a, DType dtype, Dense routine, Blocks blocks);

  bool streams() const { return blocks_ == Blocks::streamed; }

  // Names the method in the report.
  void note(std::string_view method) const;

  // Sets panel_ and block_, for slabs of a matrix of this many columns. Allocate homes first.
  void choose_widths(Index columns);

  // The bytes that a worker has left beside two panels and the workspace to factor a panel.
  Index room_beside_panels() const;

  // The plan for by_slabs() that leaves room for the feeds.
  SlabPlan slabs_for(const Matrix& result) const;

  // The workers that have different columns.
  Index workers_across() const { return Index{grid_.columns} * team_.terms().workers; }

  // eliminate() runs all rounds, for blocks of whole columns.
  void eliminate();
  void run_round(Index number, Span columns);

  // A worker's copy of a block of a_, or the block itself if that is a rank's working copy.
  Matrix load(Worker& worker, const Matrix& block) const;

  Session& session_;
  Team& team_;
  Input a_;
  DType dtype_;
  Dense routine_;
  Blocks blocks_;
  Matrix dealt_;            // the working copy, unless blocks are streamed
  Index panel_ = 0;         // the width of the panels that stream
  Index block_ = 0;         // the width that is dealt and factored; a multiple of panel_
  bool row_major_ = false;  // the order in which blocks are loaded
  Grid grid_;
  Index headroom_ = 0;  // spare rows above each slab, for the rows that LU's pivots choose
  Slab factored_;       // the latest of this rank's blocks that the current round has factored

 private:
  // The first row of the block at this column.
  virtual Index top_of(Index /*column*/) const { return 0; }

  // Makes the feeds for the slabs of the round that starts at column `first`.
  virtual void open_feeds(std::span<const Slab> slabs, Index first) = 0;

  // Collective. Delivers the panel at `column`, for apply() to use on slabs from column `next` on.
  virtual void deliver(Index column, Index next, std::span<const Slab> slabs) = 0;
  virtual void apply(const Slab& slab) = 0;

  // Factors and stores the block at `column`, to which all earlier panels have been applied. It is
  // collective on a grid of several rows. A rank that has no part of the block gets no worker.
  virtual void factor(Index column, const Slab& block) = 0;
};

// The statuses that potrf or getrf gave for the blocks of one matrix.
class PivotLog {
 public:
  PivotLog(Team& team, const Grid& grid, Index columns, Index width);

  // Where the routine is to leave the status of the block at `column`. record() then fetches it.
  Matrix status(const Worker& worker, Index column) const;
  void record(Worker& worker, Index column) const;

  // Collective. The first pivot that failed in the blocks before `column`, or 0.
  Index failure_before(Index column) const;

 private:
  Team& team_;
  Grid grid_;
  Index width_;
  Matrix recorded_;
  std::vector<Matrix> on_workers_;
};

}  // namespace einfold::linalg
