// Block-cyclic distribution of columns, and the two loops over it: eliminate() and by_slabs().
#pragma once

#include "linalg/eigh/plan.h"
#include "linalg/ranks/team.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {

using two_stage::Slab;

// Blocks of columns, assigned round-robin to the ranks. Each block is a separate dense allocation.
struct Cyclic {
  // With `from_diagonal`, each block starts at the diagonal.
  Cyclic(Team& team, DType dtype, Index rows, Index columns, Index block_width,
         bool from_diagonal = false);

  Index count() const { return std::ssize(blocks); }

  Index width;
  std::vector<Matrix> blocks;  // another rank's block has a shape but no storage
  Sharded whole;
};

// The width of blocks for eliminate().
Index panel_width(const Team& team, DType dtype, Index rows, Index columns);

// Brings a matrix of up to `elements` from its owner's home to every rank.
class Broadcaster {
 public:
  Broadcaster(Team& team, DType dtype, Index elements);

  // Collective. The result lasts until the next call, and is in host memory on a CPU-only rank.
  Matrix deliver(const Matrix& home, int root);

 private:
  Team& team_;
  std::vector<Matrix> buffers_;
  size_t uses_ = 0;
};

// Broadcasts a panel to all ranks, and loads it onto each worker that asks for it.
class PanelFeed {
 public:
  PanelFeed(Team& team, DType dtype, Index elements);

  void deliver(const Matrix& home, int root);
  Matrix at(Worker& worker);

 private:
  struct Receiver {
    Worker* worker;
    Slots slots;
    std::optional<Matrix> loaded{};
  };

  Broadcaster broadcaster_;
  Matrix latest_;
  std::vector<Receiver> receivers_;
};

// The steps of a factorization that factors a panel, then applies it to the columns on its right.
class Elimination {
 public:
  Elimination() = default;
  Elimination(const Elimination&) = delete;
  Elimination& operator=(const Elimination&) = delete;
  virtual ~Elimination() = default;

  // On the owner of a block, once all earlier panels have been applied to it.
  virtual void factor(const Slab& block) = 0;

  // Collective. Broadcasts `panel`, for apply() to use on the blocks from column `next` on.
  virtual void deliver(Index panel, Index next) = 0;
  virtual void apply(const Slab& block) = 0;
};

// Factors the first `panels` blocks in place, in rounds of as many blocks as all workers hold. A
// round applies the finished panels to its blocks, and then factors those in order. So the method
// is right-looking if the matrix fits the devices, and otherwise loads and stores each block once.
void eliminate(Team& team, const Cyclic& a, Index panels, Elimination& steps);

// The slab width for by_slabs(), leaving room for a PanelFeed of `panel` columns on each worker.
Index slab_width(const Team& team, const Sharded& result, Index panel);

// Makes `result` in rounds of one slab for each worker of each rank. Every rank calls work(its
// slabs, the column at which the round ends). The slabs begin as the identity, with `start` in
// place of its top left corner.
void by_slabs(Team& team, const Sharded& start, const Sharded& result, Index width,
              const std::function<void(std::span<const Slab>, Index)>& work);

}  // namespace einfold::linalg::spmd
