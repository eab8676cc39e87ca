// The eigensolver's block sizes and the places of its data, from shapes and budgets alone.
#pragma once

#include "linalg/session.h"

namespace einfold::linalg::two_stage {

// The ranks that own the blocks, round-robin. This base class stands for a single process. Every
// rank makes the same calls, and sees another rank's block as a shape without storage.
class Peers {
 public:
  Peers() = default;
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  virtual ~Peers() = default;

  virtual int count() const { return 1; }
  virtual bool owns(Index /*block*/) const { return true; }

  // Plan::lead() holds `held`. share() broadcasts it from the block's owner; sum() all-reduces it.
  virtual void share(const Matrix& /*held*/, Index /*block*/) {}
  virtual void sum(const Matrix& /*held*/) {}

  // A local copy of what the block's owner has at `home`. It is valid until the next call.
  virtual Matrix obtain(const Matrix& home, Index /*block*/) { return home; }
};

inline Peers no_peers;

struct Plan {
  Index order;
  DType dtype;
  std::vector<Worker*> workers;  // lead() holds the panels, the band and the secular roots

  Index band;             // the half-width
  Index panel;            // the width of a trailing update; a multiple of `band`
  Index block;            // the width of a stored block of columns; a multiple of `panel`
  Index leaf;             // the largest tridiagonal matrix that is not divided
  Index padding;          // large matrices have a multiple of this many rows
  bool keeps_reflectors;  // in lead()'s memory, rather than from allocate_home()
  Peers* peers = &no_peers;

  Worker& lead() const { return *workers.front(); }
  bool is_complex() const { return kind_of(dtype) == Kind::complex; }
  Index column_bytes() const { return round_up(order, padding) * size_of(dtype); }

  Matrix allocate(Worker& worker, Index rows, Index columns) const {
    return worker.allocate(dtype, round_up(rows, padding), columns).row_range(0, rows);
  }

  // The blocks of a lower triangle each reach from the diagonal to the last row.
  Index block_count() const { return ceil_div(order, block); }
  Index block_rows(Index number) const { return order - (number * block); }
  Index block_columns(Index number) const { return std::min(block, block_rows(number)); }
  Index block_bytes(Index number) const;
  Index triangle_bytes() const;

  // The width of a slab, for `count` eigenvectors and `room` bytes on each device.
  Index slab_columns(Index count, Index room, bool in_place) const;
  Index least_slab() const;
};

// Clamps `most` to [low, high], then rounds it down to a power of two.
Index power_of_two(Index most, Index low, Index high);

// `device` is where the matrix is, and `vectors` may be empty.
Plan make_plan(Session& session, Index order, DType dtype, DeviceId device, const Matrix& vectors);

// Some columns of the eigenvectors, and the worker that makes them.
struct Slab {
  Worker* worker;
  Matrix columns;
  Index first;
};

// At this many columns the products of a merge run near their peak rate.
inline constexpr Index merge_columns = 4096;

}  // namespace einfold::linalg::two_stage
