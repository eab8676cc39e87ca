// Columns that stay on a worker, and the panels that stream past them. On a Grid of several rows,
// both have only this rank's local rows.
#pragma once

#include "linalg/tiles.h"

namespace einfold::linalg {

struct Slab {
  Worker* worker = nullptr;
  Matrix matrix{};  // at() its place in the whole

  Index first() const { return matrix.column(); }
};

// Brings panels of up to `elements` from their owners' homes to the workers of some slabs. Its
// buffers last until the innermost Scope ends.
class Feed {
 public:
  Feed(Team& team, std::span<const Slab> slabs, DType dtype, Index elements,
       bool row_major = false);

  // Collective. Sends `home`, from the block with this number, along the grid's rows. `resident`
  // may be the slab that the block was stored from, if that still exists.
  void deliver(const Matrix& home, Index block, const Slab& resident = {});

  // Collective. Sends tiles of the latest panel of `source` down the grid's columns, and stacks
  // them. `tiles` are in the matrix's rows.
  void spread(const Feed& source, const Grid& grid, std::span<const Span> tiles);

  // Later panels go only to this many of the grid's columns, since no others have slabs.
  void serve_only(Index grid_columns) { served_columns_ = grid_columns; }

  // The latest panel, at() the place of its home. A worker loads it when it first asks.
  Matrix at(Worker& worker);

 private:
  struct Receiver {
    std::optional<Slots> slots;
    std::optional<Matrix> loaded;
  };

  Matrix next_landing(Index rows, Index columns);

  Team& team_;
  DType dtype_;
  bool row_major_;
  Index served_columns_ = size_limit;
  std::vector<Matrix> landings_;  // for messages
  size_t deliveries_ = 0;
  Matrix latest_;
  std::vector<Receiver> receivers_;  // by the workers' numbers
};

struct SlabPlan {
  Index width;
  bool is_backward = false;    // the last columns are made first
  Worker* only = nullptr;      // or else all workers take part
  bool in_place = false;       // the slabs are the result's own columns
  Index padding = 1;           // slabs have a multiple of this many rows
  const Grid* grid = nullptr;  // or else the team's line
  Index headroom = 0;          // spare rows above each slab
  bool from_identity = false;  // the slabs begin as the identity, where no `start` reaches
};

// Makes `result` in rounds of one slab for each worker of each rank. Every rank calls work(its
// slabs, the column at which the round ends). `start` has the result's upper left
// corner at first: all of it, a part, or none.
void by_slabs(Team& team, const Matrix& start, const Matrix& result, const SlabPlan& plan,
              const std::function<void(std::span<const Slab>, Index)>& work);

}  // namespace einfold::linalg
