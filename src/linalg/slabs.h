// Whole columns that stay on a worker, and the panels that stream past them.
#pragma once

#include "linalg/tiles.h"

namespace einfold::linalg {

struct Slab {
  Worker* worker = nullptr;
  Matrix matrix{};  // at() its place in the whole

  Index first() const { return matrix.column(); }
};

// Makes a slab the identity's columns at its place.
void set_identity(const Slab& slab);

// Brings panels of up to `elements` from their owners' homes to the workers of some slabs. Its
// buffers last until the innermost Scope ends.
class Feed {
 public:
  Feed(Team& team, std::span<const Slab> slabs, DType dtype, Index elements,
       bool row_major = false);

  // Collective. Only the owner of the block with this number reads `home`.
  void deliver(const Matrix& home, Index block);

  // The latest panel, at() the place of its home. A worker loads it when it first asks.
  Matrix at(Worker& worker);

 private:
  struct Receiver {
    std::optional<Slots> slots;
    std::optional<Matrix> loaded;
  };

  Team& team_;
  DType dtype_;
  bool row_major_;
  std::vector<Matrix> landings_;  // for messages
  size_t deliveries_ = 0;
  Matrix latest_;
  std::vector<Receiver> receivers_;  // by the workers' numbers
};

struct SlabPlan {
  Index width;
  bool is_backward = false;  // the last columns are made first
  Worker* only = nullptr;    // or else all workers take part
  bool in_place = false;     // the slabs are the result's own columns
  Index padding = 1;         // slabs have a multiple of this many rows
};

// Makes `result` in rounds of one slab for each worker of each rank. Every rank calls work(its
// slabs, the column at which the round ends). The slabs begin as `start`, unless that is empty.
void by_slabs(Team& team, const Matrix& start, const Matrix& result, const SlabPlan& plan,
              const std::function<void(std::span<const Slab>, Index)>& work);

}  // namespace einfold::linalg
