// Matrices whose columns are dealt to the ranks, and the two ways in which drivers go over them.
#pragma once

#include "linalg/eigh/plan.h"
#include "linalg/ranks/team.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {

using two_stage::Slab;

// Blocks of columns, dealt in turn. Each is dense, at a home of its own.
struct Cyclic {
  // With `from_diagonal`, each block starts at the diagonal.
  Cyclic(Team& team, DType dtype, Index rows, Index columns, Index block_width,
         bool from_diagonal = false);

  Index count() const { return std::ssize(blocks); }

  Index width;
  std::vector<Matrix> blocks;  // those of other ranks have only their shapes
  Sharded whole;
};

// The width of blocks for eliminate().
Index panel_width(const Team& team, DType dtype, Index rows, Index columns);

// Brings a matrix of up to `elements` from its owner's home to every rank.
class Broadcaster {
 public:
  Broadcaster(Team& team, DType dtype, Index elements);

  // Collective. The result is a home, which the host holds if it does the work. It lasts until the
  // next call.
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

// A factorization that takes one panel of columns at a time off those to its right.
class Elimination {
 public:
  Elimination() = default;
  Elimination(const Elimination&) = delete;
  Elimination& operator=(const Elimination&) = delete;
  virtual ~Elimination() = default;

  // On the owner of a block, once all earlier panels have been applied to it.
  virtual void factor(const Slab& block) = 0;

  // Collective. Makes that panel the one that apply() uses, on blocks from column `next` on.
  virtual void deliver(Index panel, Index next) = 0;
  virtual void apply(const Slab& block) = 0;
};

// Factors the first `panels` blocks in place, in rounds of as many blocks as all workers hold. A
// round applies the finished panels to its blocks, and then factors those in order. So the method
// is right-looking if the matrix fits the devices, and otherwise loads and stores each block once.
void eliminate(Team& team, const Cyclic& a, Index panels, Elimination& steps);

// The columns of a slab, on workers that also hold the feed of panels of that width.
Index slab_width(const Team& team, const Sharded& result, Index panel);

// Makes `result` in rounds of one slab for each worker of each rank. Every rank calls work(its
// slabs, the column at which the round ends). The slabs begin as the identity, with `start` in
// place of its top left corner.
void by_slabs(Team& team, const Sharded& start, const Sharded& result, Index width,
              const std::function<void(std::span<const Slab>, Index)>& work);

}  // namespace einfold::linalg::spmd
